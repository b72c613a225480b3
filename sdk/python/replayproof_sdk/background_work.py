"""Finds the agent's own tasks and threads that are still at work, since in production they would go on.

Libraries keep tasks and threads for as long as they live, so only those that run the agent's code count.
"""

import os
import site
import sys
import sysconfig
import threading
import time
import traceback
from collections.abc import Iterable, Iterator
from contextlib import suppress
from types import FrameType
from typing import Any

POLL_SECONDS = 0.02
# The name of the thread in `work_reports`.
REPORTER = "replayproof-work-reports"
# A worker that waits here has no job. Each is a file's name and a function's.
_IDLE = {("queue.py", "get"), ("queues.py", "get"), ("selectors.py", "select"), ("socket.py", "accept")}
_WAITS = {("threading.py", "wait"), ("locks.py", "wait")}
_SDK = os.path.dirname(__file__)  # noqa: PTH120 (pathlib is slow to import)


def background_seconds() -> float:
    return float(os.environ.get("REPLAYPROOF_BACKGROUND_SECONDS") or 4)


class BackgroundWork:
    def __init__(self) -> None:
        """What is at work before the first message, such as a heartbeat, belongs to no turn."""
        self._earlier = set(current_work())
        self._earlier_threads = set(threading.enumerate())
        self._callbacks: list[tuple[Any, str]] = []

    def watch_callbacks(self, loop: Any) -> None:
        """An event loop has no public list of what `call_later` has scheduled."""
        schedule = loop.call_at

        def call_at(when: float, callback: Any, *arguments: Any, **named: Any) -> Any:
            handle = schedule(when, callback, *arguments, **named)
            if name := _own_name(callback):
                self._callbacks.append((handle, name))
            return handle

        # A loop that is written in C takes no new attribute.
        with suppress(AttributeError):
            loop.call_at = call_at

    def pending(self) -> list[str]:
        due = [
            name
            for handle, name in self._callbacks
            if not handle.cancelled() and handle.when() > time.monotonic()
        ]
        begun = [what for key, what in current_work().items() if key not in self._earlier]
        # A worker that a turn started, and that waits only so long for more jobs, may hold a batch.
        batches = [
            f"a thread in {name}"
            for thread, name in _busy_threads(timed_waits=True)
            if thread not in self._earlier_threads
        ]
        return [*(f"a callback to {name}" for name in due), *begun, *batches]

    def may_act(self) -> bool:
        """Also true for what only seems idle, such as a worker that polls, a second loop or a subprocess."""
        frames = sys._current_frames()
        others = (each for each in threading.enumerate() if each.name != REPORTER)
        codes = (
            frame.f_code
            for thread in others
            if thread is not threading.current_thread() and (top := frames.get(thread.ident or 0))
            for frame, _ in traceback.walk_stack(top)
        )
        runs_own_code = any(_is_own(code.co_filename) or code.co_name == "run_forever" for code in codes)
        return runs_own_code or _has_children() or bool(self.pending())


def _has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    # On macOS, Python has this call only from 3.13.
    except (ChildProcessError, AttributeError):
        return False
    return True


def _own_name(function: Any) -> str | None:
    code = getattr(getattr(function, "func", function), "__code__", None)
    return getattr(function, "__name__", code.co_name) if code and _is_own(code.co_filename) else None


def current_work() -> dict[str, str]:
    """What each busy thread and task is doing, under a key that lasts as long as it does."""
    threads = {f"{each.name} {each.native_id}": f"a thread in {name}" for each, name in _busy_threads()}
    return threads | dict(_tasks_of_every_loop())


def _tasks_of_every_loop() -> Iterator[tuple[str, str]]:
    if not (asyncio := sys.modules.get("asyncio")):
        return
    for thread, innermost in sys._current_frames().items():
        # The caller's own loop is in the middle of this very call.
        stack = [frame for frame, _ in traceback.walk_stack(innermost) if thread != threading.get_ident()][
            ::-1
        ]
        for at, frame in enumerate(stack):
            if frame.f_code.co_name != "run_forever" or not frame.f_code.co_filename.endswith(
                "base_events.py"
            ):
                continue
            loop = frame.f_locals["self"]
            for task in asyncio.all_tasks(loop):
                # A task that holds the loop awaits nothing, so only the thread's stack shows where it is.
                running = _at_work(stack[at:]) if task is asyncio.current_task(loop) else None
                for what in [f"a task in {running}"] if running else busy_tasks([task]):
                    yield f"{task.get_name()} {id(task)}", what


def _busy_threads(timed_waits: bool = False) -> Iterator[tuple[threading.Thread, str]]:
    frames = sys._current_frames()
    for thread in threading.enumerate():
        if isinstance(thread, threading.Timer):
            if (name := _own_name(thread.function)) and not thread.finished.is_set():
                yield thread, name
        elif thread.name != REPORTER and (frame := frames.get(thread.ident or 0)):
            stack = [each for each, _ in traceback.walk_stack(frame)]
            if function := _at_work(stack[::-1], timed_waits):
                yield thread, function


def busy_tasks(tasks: Iterable[Any]) -> list[str]:
    functions = (_at_work(list(_awaited(task.get_coro()))) for task in tasks)
    return [f"a task in {function}" for function in functions if function]


def _awaited(coroutine: Any) -> Iterator[FrameType]:
    while frame := getattr(coroutine, "cr_frame", None):
        yield frame
        coroutine = coroutine.cr_await


def _at_work(stack: list[FrameType], timed_waits: bool = False) -> str | None:
    """The agent's function that the stack is in, unless that is idle. The outermost frame comes first."""
    own = [at for at, frame in enumerate(stack) if _is_own(frame.f_code.co_filename)]
    if not own:
        return None
    below = stack[own[-1] + 1 :]
    places = [(frame.f_code.co_filename.rpartition(os.sep)[2], frame.f_code.co_name) for frame in below]
    if timed_waits and places[:1] == [("queue.py", "get")] and below[0].f_locals.get("timeout") is not None:
        return stack[own[0]].f_code.co_name
    is_untimed = places and places[0] in _WAITS and below[0].f_locals.get("timeout") is None
    # A loop's tasks are looked at one by one.
    is_serving = any(name in ("serve_forever", "run_forever") for _, name in places[:1])
    return None if is_untimed or is_serving or _IDLE & set(places[:1]) else stack[own[0]].f_code.co_name


def _is_own(file: str) -> bool:
    """The SDK counts too, because a wrapped tool's stand-in is in it."""
    libraries = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages(), "<frozen")
    return file.startswith(_SDK) or not file.startswith(libraries)
