"""Tells the trial what a Slack app is at work on, whenever it asks. Such an app never calls `chat`."""

import os
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import suppress

from replayproof_sdk.background_work import REPORTER, at_work, busy_tasks, busy_threads
from replayproof_sdk.errors import ServiceError
from replayproof_sdk.service import current

_reporting: set[int] = set()


def start_reports() -> None:
    wanted = os.environ.get("REPLAYPROOF_REPORT_WORK")
    is_wanted = wanted == "always" or (wanted == "if_slack" and "slack_sdk" in sys.modules)
    if is_wanted and os.getpid() not in _reporting:
        _reporting.add(os.getpid())
        threading.Thread(target=_report, name=REPORTER, daemon=True).start()


def _report() -> None:
    with suppress(ServiceError):
        while current().post("work", {"process": os.getpid(), "work": dict(_work())}, None).get("more"):
            pass


def _work() -> Iterator[tuple[str, str]]:
    for thread, function in busy_threads():
        yield f"{thread.name} {thread.native_id}", f"a thread in {function}"
    if not (asyncio := sys.modules.get("asyncio")):
        return
    for innermost in sys._current_frames().values():
        stack = [frame for frame, _ in traceback.walk_stack(innermost)][::-1]
        for at, frame in enumerate(stack):
            if frame.f_code.co_name != "run_forever" or not frame.f_code.co_filename.endswith(
                "base_events.py"
            ):
                continue
            loop = frame.f_locals["self"]
            for task in asyncio.all_tasks(loop):
                # A task that holds the loop awaits nothing, so only the thread's stack shows where it is.
                running = at_work(stack[at:]) if task is asyncio.current_task(loop) else None
                for what in [f"a task in {running}"] if running else busy_tasks([task]):
                    yield f"{task.get_name()} {id(task)}", what
