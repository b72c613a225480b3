"""Asks the SDK in each of the agent's processes what it is at work on."""

import time
from dataclasses import dataclass
from typing import Any

from portal.traces.values import safe_text
from replays.engine.trial_server.http import AgentRequest, BadRequest
from replays.engine.trial_server.log import TrialLog

# A process that does not report in this time is holding its event loop or the interpreter.
REPORT_SECONDS = 3.0
_POLL_SECONDS = 0.02

# A process's id, and its thread's in Node.
Reporter = tuple[int, int]


@dataclass(frozen=True, slots=True)
class Work:
    """A thread, task, timer or process. `name` is what agent.allow_unfinished_work takes, if anything."""

    kind: str
    name: str
    key: str = ""
    # Whether it only waits for other work to wake it.
    idle: bool = False


def reporter_in(fields: dict[str, Any]) -> Reporter | None:
    process, thread = fields.get("process"), fields.get("thread", 0)
    return (process, thread) if isinstance(process, int) and isinstance(thread, int) else None


class WorkReports:
    """Each process keeps a request open. Answering it asks for a new report."""

    def __init__(self, log: TrialLog) -> None:
        self._log = log
        self._reports: dict[Reporter, set[Work]] = {}
        # None for a process that has said that it reports, and has not yet begun to.
        self._requests: dict[Reporter, AgentRequest | None] = {}
        self._waiting: set[Reporter] = set()

    @property
    def processes(self) -> set[int]:
        return {process for process, _ in self._connected()}

    def expect(self, reporter: Reporter) -> None:
        with self._log.changed:
            self._requests.setdefault(reporter, None)

    def forget(self) -> None:
        """For when the agent has been ended, since a process that never began to report never says so."""
        with self._log.changed:
            self._requests.clear()

    def report(self, request: AgentRequest) -> dict[str, Any]:
        fields, log = request.json(), self._log
        reporter, work = reporter_in(fields), fields.get("work")
        if not (reporter and isinstance(work, list) and all(isinstance(each, dict) for each in work)):
            raise BadRequest("`process` must be of type int, and `work` a list of objects.")
        # Not `changing`, since a report does not break a Slack app's silence.
        with log.changed:
            self._reports[reporter] = {_read(each, reporter) for each in work}
            self._requests[reporter] = request
            self._waiting.add(reporter)
            log.changed.notify_all()
            return {"more": log.wait(lambda: reporter not in self._waiting, None)}

    def ask(self) -> set[Work]:
        with self._log.changed:
            asked, deadline = self._connected(), time.monotonic() + REPORT_SECONDS
            # The request that is open now holds an old report.
            self._await(asked, deadline)
            self._waiting -= asked
            self._log.changed.notify_all()
            self._await(asked, deadline)
            silent = {Work("a process that was too busy to report its work", "")}
            found = (
                self._reports[each] if each in self._waiting else silent for each in asked & self._connected()
            )
            return set().union(*found)

    def _await(self, reporters: set[Reporter], deadline: float) -> None:
        # Nothing announces a closed connection.
        while time.monotonic() < deadline and not self._log.ended:
            if self._log.wait(lambda: reporters & self._connected() <= self._waiting, _POLL_SECONDS):
                return

    def _connected(self) -> set[Reporter]:
        with self._log.changed:
            return {each for each, last in self._requests.items() if not (last and last.is_disconnected())}


def _read(fields: dict[str, Any], reporter: Reporter) -> Work:
    kind, name, key = (safe_text(str(fields.get(each, ""))[:100]) for each in ("kind", "name", "key"))
    return Work(kind, name, f"{reporter} {key}", fields.get("idle") is True)
