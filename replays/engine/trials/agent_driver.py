"""Runs the agent's process through one trial, and tells when each of its turns is over."""

import json
import socket
import time
from collections.abc import Callable
from pathlib import Path
from uuid import uuid4

from replays.engine import WHERE_SET
from replays.engine.agent.process_tree import running_programs
from replays.engine.agent.supervisor import AgentProcess, ExitHandlers, end_of_output
from replays.engine.model_proxy.providers import client_fault
from replays.engine.slack.twin import ACK_SECONDS
from replays.engine.trial_server.log import Fault, answered_turns
from replays.engine.trials.background_work import CALLS, POLL_SECONDS, BackgroundWork
from replays.engine.trials.context import ReplayContext
from replays.engine.trials.last_words import last_error, last_words
from replays.engine.trials.services import TrialServices

# How long an agent may take to exit once its background work has had its time. Then it is ended, which is no
# failure.
EXIT_SECONDS = 1.0
_WORKER_SECONDS = 0.15
# An agent in a loop is nearly always waiting for a model. After this many answers in one turn, a timeout
# counts as the agent's fault and not the provider's.
LOOPING_CALLS = 10
# A reaction often only says that a reply is coming, so without a reply a Slack app must be quiet this many
# times as long. The second factor is for an app that may be waiting for a model which the trial cannot see.
QUIET_FACTOR, QUIET_FACTOR_UNSEEN = 5, 30
_UNCAUGHT = (
    " It did not catch a tool's error. If it catches a class of its own, name that in @tool(raises=...)."
)

CONVERSATION_ID = "REPLAYPROOF_CONVERSATION_ID"
_NODE_PRELOAD = Path(__file__).parents[1] / "agent" / "node_preload.cjs"


class AgentCrash(Exception):
    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code, self.message = code, message


class AgentDriver:
    """Starts the agent, gets each message to it by `chat` or by Slack, and waits for the end of its turn."""

    def __init__(self, context: ReplayContext, services: TrialServices, output: Path) -> None:
        self._settings = context.settings.agent
        self._services, self._log, self._output = services, services.log, output
        self._process: AgentProcess | None = None
        self._port = _free_port() if self._settings.slack == "events" else None
        self._deadline = 0.0
        self._is_slack_app = False
        # The size of the agent's output when the turn began.
        self._printed = 0
        self.work = BackgroundWork(self._log, services.inbox.work_reports, self._settings)
        # When the time for the agent's background work is up.
        self._work_deadline = 0.0
        # A new id keeps a memory on disk from carrying one trial into the next.
        self._conversation_id = str(uuid4())

    def answer(self) -> None:
        """Returns when the turn is over, or the trial is. Raises AgentCrash or Fault."""
        self._deadline = time.monotonic() + self._settings.turn_timeout_seconds
        self._printed = self._output.stat().st_size if self._output.exists() else 0
        inbox, twin, turn = self._services.inbox, self._services.twin, self._log.turn
        if self._exited():
            self._check_exit()
            # Unless it was said to stay, a program that ends after an answer is started again.
            if self._settings.input == "persistent":
                raise _left_early()
            self.end()
        if not self._process:
            self._start()
        poll = POLL_SECONDS if self._port else None
        self._wait(lambda: inbox.taken == turn or twin.socket_connected or self._listens(), poll)
        if self._log.ended:
            return
        if inbox.taken == turn:
            self._await_reply()
        elif self._exited():
            self._check_exit()
            if turn > 1 and self._settings.input == "persistent":
                raise _left_early()
            message = "The agent exited without asking for a message. End its entry point with chat(reply)."
            raise Fault("harness", "agent_not_connected", message)
        else:
            self._deliver_by_slack()

    def finish(self) -> None:
        """Lets an agent that holds the whole conversation in one process return from `chat` and exit."""
        inbox = self._services.inbox
        if self._process and inbox.taken:
            self._await_exit(self._process, inbox.close)
        elif self._process and self._is_slack_app:
            self._await_silence(self._process)
        if inbox.taken and not inbox.is_reporting and self._services.wrapped.has_writes:
            self.work.note_unreported()
        # A write that the agent did not wait for still counts.
        log = self._log
        if not log.wait(lambda: not self._services.tools.is_answering, self._settings.turn_timeout_seconds):
            log.spoil(self._model_too_slow())

    def end(self) -> None:
        if process := self._process:
            self._process = None
            process.end()
            self._services.inbox.work_reports.forget()

    def _start(self) -> None:
        environment = self._services.environment | ({"PORT": str(self._port)} if self._port else {})
        environment |= {CONVERSATION_ID: self._conversation_id, "REPLAYPROOF_REPORT_WORK": "1"}
        preload = f"--require {json.dumps(str(_NODE_PRELOAD), ensure_ascii=False)}"
        environment["NODE_OPTIONS"] = f"{environment.get('NODE_OPTIONS', '')} {preload}".strip()
        on_exit, self._is_slack_app = ExitHandlers(self._wake, self.work.await_leftovers), False
        self._process = self._services.start_agent(environment, self._output, on_exit)

    def _await_reply(self) -> None:
        inbox = self._services.inbox
        self._wait(lambda: inbox.answered == inbox.taken)
        if self._log.ended:
            return
        if inbox.answered != inbox.taken:
            self._check_exit()
            if not self._responded():
                raise AgentCrash("agent_no_reply", "The agent took the message and exited without an answer.")
        self._work_deadline = time.monotonic() + self._settings.background_seconds
        if not inbox.persistent and self._process:
            self._await_exit(self._process, inbox.release)
        elif self._log.wait(lambda: inbox.waiting or self._exited(), self._exit_seconds()):
            self.work.await_turn(self._work_deadline)

    def _exit_seconds(self) -> float:
        return max(self._work_deadline - time.monotonic(), 0) + EXIT_SECONDS

    def _await_exit(self, process: AgentProcess, let_go: Callable[[], None]) -> None:
        is_reporting = self._services.inbox.is_reporting
        if is_reporting:
            self.work.await_end(process, self._work_deadline)
        let_go()
        seconds = EXIT_SECONDS if is_reporting else self._exit_seconds()
        if not self._log.wait(lambda: process.has_stopped, seconds):
            if is_reporting:
                self.work.await_shutdown(process)
            else:
                # Nothing tells the agent's own processes from its helpers.
                self.work.conclude(process, [])
        # The exit counts only when the processes that the agent left have had their time too.
        if process.has_stopped and self._log.wait(self._exited, None):
            self._check_exit()
        self.end()

    def _await_silence(self, process: AgentProcess) -> None:
        """A Slack app never says that it is done, so it must be silent and have no work left."""
        log, seconds = self._log, self._settings.background_seconds
        deadline = time.monotonic() + seconds + self._settings.turn_timeout_seconds
        while not log.ended and not self._exited():
            if log.calls_in_flight or time.monotonic() < log.last_activity + seconds:
                if time.monotonic() > deadline:
                    self.work.conclude(process, [CALLS])
                    return
                log.wait(self._exited, POLL_SECONDS)
                continue
            if not self._services.inbox.work_reports.processes:
                self.work.conclude(process, [])
                if self._services.wrapped.has_writes:
                    self.work.note_unreported()
                break
            since, work = log.last_activity, self.work.look(process)
            # Work that ended just now may have made a call, and begun more.
            if log.last_activity == since and not process.has_stopped:
                self.work.conclude(process, work)
                break
        if not log.ended:
            self._check_exit()

    def _await_workers(self, process: AgentProcess) -> None:
        """A server such as gunicorn listens first, and then starts its workers one by one."""
        earlier = None
        while earlier != (now := running_programs(process.pid, process.marker)):
            if time.monotonic() >= self._deadline:
                return
            earlier = now
            time.sleep(_WORKER_SECONDS)

    def _deliver_by_slack(self) -> None:
        twin, log, quiet = self._services.twin, self._log, self._settings.quiet_seconds
        work = self.work
        assert self._process
        if self._port and not self._is_slack_app:
            self._await_workers(self._process)
        self._is_slack_app, is_at_work = True, work.since_now(self._process)

        def await_idle(has_acted: Callable[[], bool]) -> bool:
            # The rest of the turn is left for the second delivery.
            deadline = self._deadline - self._settings.turn_timeout_seconds / 3
            work.wait_while(lambda: not has_acted() and is_at_work(), deadline)
            return not is_at_work() and bool(self._services.inbox.work_reports.processes)

        url = f"http://127.0.0.1:{self._port}{self._settings.events_path}"
        patience = min(max(ACK_SECONDS, quiet * QUIET_FACTOR), self._settings.turn_timeout_seconds / 3)
        if twin.socket_connected:
            twin.deliver_by_socket(patience, await_idle)
        elif problem := twin.deliver_by_http(url, patience, await_idle):
            self._check_exit()
            raise Fault("harness", "event_not_delivered", problem)

        def settled() -> bool:
            now = time.monotonic()
            is_busy = log.calls_in_flight or twin.still_writing or self._services.tools.is_answering
            if is_busy or (silent := now - log.last_activity) < quiet:
                return False
            factor = QUIET_FACTOR if log.of_kind("model_call") else QUIET_FACTOR_UNSEEN
            waited_enough = silent >= quiet * factor or now >= self._deadline - quiet
            return twin.reply() is not None or (waited_enough and self._responded())

        self._wait(settled, quiet / 10)
        # A person takes a while to write, so what follows an "On it" belongs to this turn.
        since = log.last_activity
        work.wait_while(is_at_work, min(since + self._settings.background_seconds, self._deadline))
        if log.last_activity != since:
            work.wait_while(lambda: not (self._exited() or settled()), self._deadline)
        if self._exited() and not log.ended:
            self._check_exit()
            if not self._responded():
                raise AgentCrash("agent_no_reply", "The agent got the event and exited without an answer.")

    def _responded(self) -> bool:
        return self._services.twin.reply() is not None or self._log.turn in answered_turns(self._log.events)

    def _wait(self, until: Callable[[], bool], poll: float | None = None) -> None:
        """Waits for the condition, the agent's exit or the trial's end. Raises if the turn times out."""
        while (left := self._deadline - time.monotonic()) > 0:
            if self._log.wait(lambda: self._exited() or until(), min(left, poll or left)) or self._log.ended:
                return
        log, seconds = self._log, f"{self._settings.turn_timeout_seconds:g} seconds"
        asked = [e for e in log.events if e["kind"] == "model_call" or e.get("source") == "simulated"]
        answered = sum(event["turn"] == log.turn and not event.get("provider_failed") for event in asked)
        if log.calls_in_flight and answered < LOOPING_CALLS:
            raise self._model_too_slow()
        message = f"The agent did not finish its turn in {seconds}, and was ended."
        # Bolt prints a listener's error and goes on running.
        if error := last_error(self._printed_in_turn()):
            message += f" In that turn it printed: {error[:300]}"
        raise AgentCrash("agent_timeout", message)

    def _printed_in_turn(self) -> str:
        size = self._output.stat().st_size if self._output.exists() else 0
        return end_of_output(self._output, min(size - self._printed, 2**20))

    def _model_too_slow(self) -> Fault:
        seconds = f"{self._settings.turn_timeout_seconds:g} seconds"
        message = f"A model had not answered when the turn's {seconds} ran out."
        advice = f"Raise agent.turn_timeout_seconds in {WHERE_SET}."
        return Fault("harness", "model_too_slow", f"{message} {advice}")

    def _exited(self) -> bool:
        return self._process is not None and self._process.exit_code is not None

    def _check_exit(self) -> None:
        if code := self._process and self._process.exit_code:
            how = f"was ended by signal {-code}" if code < 0 else f"exited with code {code}"
            words = self._last_output()
            if fault := client_fault(words):
                raise fault
            advice = _UNCAUGHT if "replayproof_sdk.errors.ToolError: " in words else ""
            raise AgentCrash("agent_crashed", f"The agent {how}.{advice}{words}")

    def _last_output(self) -> str:
        # The fields that Node prints after an error can hold a whole model request.
        words = last_words(end_of_output(self._output, 2**20))
        return f" It last printed: {words.strip()[:300]}" if words else ""

    def _listens(self) -> bool:
        if not self._port:
            return False
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self._port)) == 0

    def _wake(self) -> None:
        with self._log.changed:
            self._log.changed.notify_all()


def _left_early() -> AgentCrash:
    return AgentCrash("agent_exited", "The agent exited before the conversation was over.")


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])
