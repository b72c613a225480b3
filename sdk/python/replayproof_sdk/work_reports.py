"""Tells the trial what a Slack app is at work on, whenever it asks. Such an app never calls `chat`."""

import os
import sys
import threading
from contextlib import suppress

from replayproof_sdk.background_work import REPORTER, current_work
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
        while current().post("work", {"process": os.getpid(), "work": current_work()}, None).get("more"):
            pass
