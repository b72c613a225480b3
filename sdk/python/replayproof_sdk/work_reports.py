"""Tells the trial what this process is at work on, whenever it asks."""

import os
import threading
import time
from contextlib import suppress

from replayproof_sdk.background_work import current_work
from replayproof_sdk.errors import ServiceError
from replayproof_sdk.service import URL_VARIABLE, ToolServiceClient

# A worker that has just been given a job needs a moment to show it.
_HANDOVER_SECONDS = 0.005


def start_reports() -> None:
    url = os.environ[URL_VARIABLE]

    def start() -> None:
        threading.Thread(target=_report, args=(url,), name="replayproof-work-reports", daemon=True).start()

    start()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=start)


def _report(url: str) -> None:
    with suppress(ServiceError):
        # It has a connection of its own, whose end tells the trial that the process has gone.
        service, report = ToolServiceClient(url), {"process": os.getpid(), "work": []}
        while service.post("work", report, None).get("more"):
            if threading.active_count() > 2:
                time.sleep(_HANDOVER_SECONDS)
            try:
                report["work"] = current_work()
            except Exception as error:
                # Falling silent would look like the end of this process.
                report["work"] = [{"kind": f"work that the SDK could not read ({type(error).__name__})"}]
