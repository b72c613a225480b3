"""Waits for what the agent leaves running, and gives no verdict if that could still make a call."""

import json
import time
from collections.abc import Callable, Iterable

from portal.traces.values import safe_text
from replays.engine import WHERE_SET
from replays.engine.agent.process_tree import Program, running_programs
from replays.engine.agent.supervisor import AgentProcess
from replays.engine.settings import AgentSettings
from replays.engine.tools.work_reports import Work, WorkReports
from replays.engine.trial_server.log import Fault, TrialLog

POLL_SECONDS = 0.05
_MAX_SHOWN = 5
_UNREPORTED = Work("", "unreported")


class BackgroundWork:
    """In production it would go on. A poller that began before the first message may hold a job too."""

    def __init__(self, log: TrialLog, reports: WorkReports, settings: AgentSettings) -> None:
        self._log, self._reports = log, reports
        self._seconds, self._allowed = settings.background_seconds, settings.allow_unfinished_work
        self._unfinished: set[Work] = set()
        # Work that has outlasted one wait does not hold up later turns.
        self._lasting: set[Work] = set()
        # The processes that were looked at while the agent ran.
        self._judged: set[int] = set()
        self._helpers: set[int] = set()

    def wait_while(self, is_busy: Callable[[], object], deadline: float) -> None:
        while time.monotonic() < deadline and not self._log.ended and is_busy():
            self._log.wait(lambda: False, POLL_SECONDS)

    def await_turn(self, deadline: float) -> None:
        """A person takes a while to write, so what the agent does after its reply belongs to this turn."""
        self.wait_while(lambda: self._busy(self._reports.ask()) - self._lasting, deadline)
        if time.monotonic() >= deadline:
            self._lasting |= self._reports.ask()

    def since_now(self, process: AgentProcess) -> Callable[[], bool]:
        """Returns a function that tells whether work which begins after this call is still going on."""

        def busy() -> set[Work]:
            programs = running_programs(process.pid, process.marker)
            return self._busy([*self._reports.ask(), *map(_as_work, programs)])

        earlier = busy()
        return lambda: process.exit_code is None and bool(busy() - earlier)

    def await_end(self, process: AgentProcess, deadline: float) -> None:
        """Allowed and idle work gets the whole time too, so that its calls count."""
        while (work := self.look(process)) and time.monotonic() < deadline:
            if self._log.wait(lambda: process.exit_code is not None, POLL_SECONDS) or self._log.ended:
                return
        self.note_unfinished(work)

    def look(self, process: AgentProcess) -> set[Work]:
        """Leaves out a helper that reads from the agent, as an MCP server does, and so may end with it."""
        work, reporting = self._reports.ask(), self._reports.processes
        programs = running_programs(process.pid, process.marker)
        agents = [each for each in programs if each.pid in reporting]
        # Such as npm, uv, a shell, or the main process of a server.
        starters = {process.pid}.union(*(each.ancestors for each in agents))
        inputs = {None, *(each.pipe for each in programs if each.pid in starters)}
        others = [each for each in programs if each.pid not in reporting | starters]
        served = {each.pid for each in others if each.pipe not in inputs}
        helpers = [each for each in others if not served & {each.pid, *each.ancestors}]
        self._helpers = {each.pid for each in helpers}
        self._judged = reporting | starters | self._helpers
        return work | _outermost(helpers)

    def has_served_helpers(self, process: AgentProcess) -> bool:
        return bool(self._left(process))

    def await_leftovers(self, process: AgentProcess) -> None:
        """For when the agent has exited. A process that goes on without it was more than its helper."""
        self.wait_while(lambda: self._left(process), time.monotonic() + self._seconds)
        self.note_unfinished(self._left(process))

    def note_unreported(self, process: AgentProcess, can_write: bool) -> None:
        """For an agent that is still running, and has no SDK to tell its own processes and work."""
        self._judged = {each.pid for each in running_programs(process.pid, process.marker)}
        if can_write:
            self.note_unfinished([_UNREPORTED])

    def note_unfinished(self, work: Iterable[Work]) -> None:
        if not self._log.ended:
            self._unfinished |= self._busy(work)

    def fault(self) -> Fault | None:
        if not (found := sorted({(each.name, each.kind) for each in self._unfinished})[:_MAX_SHOWN]):
            return None
        names = json.dumps(list(dict.fromkeys([*self._allowed, *dict(found)])), ensure_ascii=False)
        what = f"still had {' and '.join(f'{kind} {name}' for name, kind in found)} at work"
        advice = "End that work, or raise agent.background_seconds. If it must stay, and"
        if _UNREPORTED in self._unfinished:
            what = "was still running, with no SDK to report its work,"
            advice = "Have it exit, or import this release's SDK. If it"
        message = (
            f"The agent {what} {self._seconds:g} seconds after its last answer, so a call may have gone "
            f"unseen. {advice} makes its calls within that time or never, set agent.allow_unfinished_work "
            f"to {names} in {WHERE_SET}."
        )
        return Fault("harness", "work_unfinished", message)

    def _left(self, process: AgentProcess) -> set[Work]:
        programs = running_programs(process.pid, process.marker)
        return _outermost(
            [each for each in programs if each.pid not in self._judged and not self._helpers & each.ancestors]
        )

    def _busy(self, work: Iterable[Work]) -> set[Work]:
        return {each for each in work if not each.idle and each.name not in self._allowed}


def _outermost(programs: list[Program]) -> set[Work]:
    """A helper's name stands for its children too."""
    pids = {each.pid for each in programs}
    return {_as_work(each) for each in programs if not pids & each.ancestors}


def _as_work(program: Program) -> Work:
    return Work("the process", safe_text(program.name), str(program.pid))
