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
# A worker that was just given a job still looks idle, so it must stay so for this long.
_IDLE_SECONDS = 0.3
_MAX_SHOWN = 5
# Programs that only compile the agent's code, copy its output or clean up after it.
_HOUSEKEEPING = ("esbuild", "tee", "multiprocessing.resource_tracker")
_UNREPORTED = Work("", "unreported")
CALLS = Work("calls to Slack, a model or a tool", "")


class BackgroundWork:
    """In production it would go on. A poller that began before the first message may hold a job too."""

    def __init__(self, log: TrialLog, reports: WorkReports, settings: AgentSettings) -> None:
        self._log, self._reports, self._settings = log, reports, settings
        self._unfinished: set[Work] = set()
        # Work that has outlasted one wait does not hold up later turns.
        self._lasting: set[Work] = set()
        # The processes that have had their time.
        self._judged: set[int] = set()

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
            return self._busy([*self._reports.ask(), *_as_work(programs, outermost=False)])

        earlier = busy()
        return lambda: process.exit_code is None and bool(busy() - earlier)

    def await_end(self, process: AgentProcess, deadline: float) -> None:
        """Allowed work gets the whole time too, so that its calls count."""
        log, idle_since = self._log, time.monotonic()
        latest = deadline + self._settings.turn_timeout_seconds
        while not (log.ended or process.has_stopped):
            is_calling, work, now = log.calls_in_flight, self.look(process), time.monotonic()
            if is_calling or log.calls_in_flight:
                # The wait for a model is not the agent's own time.
                work.add(CALLS)
                deadline = min(now + self._settings.background_seconds, latest)
            is_idle = all(each.idle for each in work)
            idle_since = idle_since if is_idle else now
            if not work or now >= (idle_since + _IDLE_SECONDS if is_idle else deadline):
                break
            log.wait(lambda: process.has_stopped, POLL_SECONDS)
        if not (log.ended or process.has_stopped):
            self.conclude(process, work)

    def await_shutdown(self, process: AgentProcess) -> None:
        """For an agent that goes on after `chat` has returned, as one does that empties its outbox."""
        if self._unfinished:
            return
        deadline = time.monotonic() + self._settings.background_seconds
        self.wait_while(lambda: not process.has_stopped and self._busy(self.look(process)), deadline)
        if (work := self.look(process)) and not process.has_stopped:
            self.conclude(process, work)

    def look(self, process: AgentProcess) -> set[Work]:
        """A process with an SDK says what it is doing. Any other may hold a job, unless it started one."""
        reporting = self._reports.processes
        # Both before and after, since a job can pass from a process to a thread, or back, in between.
        before = running_programs(process.pid, process.marker)
        work = self._reports.ask()
        programs = list({*before, *running_programs(process.pid, process.marker)})
        # Such as npm, uv, a shell, or the main process of a server.
        starters = {process.pid}.union(*(each.ancestors for each in programs if each.pid in reporting))
        return work | _as_work([each for each in programs if each.pid not in reporting | starters])

    def await_leftovers(self, process: AgentProcess) -> None:
        """For when the agent has exited. The processes that it began at the last moment get their time."""

        def left() -> set[Work]:
            programs = running_programs(process.pid, process.marker)
            return _as_work([each for each in programs if not self._judged & {each.pid, *each.ancestors}])

        if left():
            self.wait_while(left, time.monotonic() + self._settings.background_seconds)
            self.conclude(process, left())

    def note_unreported(self) -> None:
        """For an agent with no SDK to report its work. Its exit shows nothing, since that ends the work."""
        if not self._log.ended:
            self._unfinished |= self._busy([_UNREPORTED])

    def conclude(self, process: AgentProcess, work: Iterable[Work]) -> None:
        self._judged |= {each.pid for each in running_programs(process.pid, process.marker)}
        if not self._log.ended:
            self._unfinished |= self._busy(work)

    def fault(self) -> Fault | None:
        if not (found := sorted({(each.name, each.kind) for each in self._unfinished})[:_MAX_SHOWN]):
            return None
        if _UNREPORTED in self._unfinished:
            allowed = json.dumps(
                [*self._settings.allow_unfinished_work, _UNREPORTED.name], ensure_ascii=False
            )
            message = (
                "The agent has a write tool and no SDK that reports its background work, so a later call may "
                "have gone unseen. Import this release's SDK, on Python or Node. If the agent ends all its "
                f"work before it replies, set agent.allow_unfinished_work to {allowed} in {WHERE_SET}."
            )
            return Fault("harness", "work_unfinished", message)
        what = " and ".join(f"{kind} {name}".strip() for name, kind in found)
        message = (
            f"{self._settings.background_seconds:g} seconds after its last answer the agent still had "
            f"{what}, so a call may have gone unseen. End that work, or wait for its calls: in {WHERE_SET}, "
            "set agent.background_seconds above the longest time that it can hold a job."
        )
        if names := [name for name in dict(found) if name]:
            allowed = json.dumps([*self._settings.allow_unfinished_work, *names], ensure_ascii=False)
            message += (
                f" If it never ends, also set agent.allow_unfinished_work to {allowed}. A trial then passes "
                "without seeing a later call of that work."
            )
        return Fault("harness", "work_unfinished", message)

    def _busy(self, work: Iterable[Work]) -> set[Work]:
        allowed = self._settings.allow_unfinished_work
        return {each for each in work if not each.idle and each.name not in allowed}


def _as_work(programs: list[Program], outermost: bool = True) -> set[Work]:
    """A helper's name stands for its children too."""
    helpers = [each for each in programs if each.name not in _HOUSEKEEPING]
    pids = {each.pid for each in helpers if outermost}
    named = (each for each in helpers if not pids & each.ancestors)
    return {Work("the process", safe_text(each.name), str(each.pid)) for each in named}
