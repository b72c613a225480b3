"""Learns what a Slack app is at work on, which Slack's own protocol never says."""

import time
from collections.abc import Callable
from typing import Any

from portal.traces.values import safe_text
from replays.engine.trial_server.http import BadRequest
from replays.engine.trial_server.log import TrialLog

# A process that does not report in this time has ended, or its event loop is blocked.
REPORT_SECONDS = 3.0
_POLL_SECONDS = 0.1

# What each task, thread or timer is, by its process and its own key.
Work = dict[tuple[str, str], str]


class AppWork:
    """The SDK in each of the app's processes keeps a request open. Answering it asks for a new report."""

    def __init__(self, log: TrialLog) -> None:
        self._log = log
        self._reports: dict[str, Work] = {}
        self._waiting: set[str] = set()
        # What was running before the first message, such as a heartbeat, belongs to no turn.
        self._earlier: set[tuple[str, str]] | None = None

    @property
    def is_watched(self) -> bool:
        return bool(self._waiting)

    def report(self, fields: dict[str, Any]) -> dict[str, Any]:
        if not isinstance(work := fields.get("work"), dict):
            raise BadRequest("`work` must be of type dict.")
        process, log = str(fields.get("process")), self._log
        # Not `changing`, since a report does not break the app's silence.
        with log.changed:
            found = {(process, key): safe_text(str(what)[:200]) for key, what in work.items()}
            if self._earlier is not None and process not in self._reports:
                self._earlier.update(found)
            self._reports[process] = found
            self._waiting.add(process)
            log.changed.notify_all()
            return {"more": log.wait(lambda: process not in self._waiting, None)}

    def pending(self) -> Work:
        """The work that began since the first call of this, and has not ended."""
        with self._log.changed:
            asked, self._waiting = self._waiting, set()
            self._log.changed.notify_all()
            self._log.wait(lambda: asked <= self._waiting, REPORT_SECONDS)
            found = {key: what for each in self._waiting for key, what in self._reports[each].items()}
            if self._earlier is None:
                self._earlier = {key for report in self._reports.values() for key in report}
            return {key: what for key, what in found.items() if key not in self._earlier}

    def wait_while(self, is_busy: Callable[[], object], deadline: float) -> None:
        while time.monotonic() < deadline and not self._log.ended and is_busy():
            self._log.wait(lambda: False, _POLL_SECONDS)
