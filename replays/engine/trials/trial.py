"""Gets one message to the agent, however it listens, and waits for the end of its turn."""

import re
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from replayproof.common.refusals import Refusal
from replays.engine import WHERE_SET
from replays.engine.agent.launcher import Process
from replays.engine.tools.service import MAX_CALLS
from replays.engine.trial_server.log import Fault, TrialLog, answered_turns
from replays.engine.trial_server.services import TrialServices, open_trial_services
from replays.engine.trials.context import ReplayContext
from replays.engine.trials.customer import model_customer_messages
from replays.engine.trials.loaded_scene import LoadedScene
from replays.engine.trials.result import TrialResult
from replays.engine.trials.verdict import grade_trial, model_failure

# How long an agent that has answered may take to exit, before it is ended without blame.
EXIT_SECONDS = 5.0
_PORT_POLL_SECONDS = 0.05
# An agent in a loop is nearly always waiting for a model. After this many answers, a timeout is its own.
LOOPING_CALLS = 10
# A reaction often only says that a reply is coming, so without one the app must be quiet this many times as
# long. An app whose model calls the trial does not see may well be waiting for one.
QUIET_FACTOR, QUIET_FACTOR_UNSEEN = 5, 30
_UNCAUGHT = (
    " It did not catch a tool's error. If it catches a class of its own, name that in @tool(raises=...)."
)


class AgentCrash(Exception):
    """The agent's own failure."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code, self.message = code, message


class AgentDriver:
    def __init__(self, stage: ReplayContext, world: TrialServices, output: Path) -> None:
        self._launcher, self._settings = stage.launcher, stage.settings.agent
        self._world, self._log, self._output = world, world.log, output
        self._process: Process | None = None
        self._port = _free_port() if self._settings.slack == "events" else None
        self._deadline = 0.0

    def answer(self) -> None:
        """Returns when the turn is over, or the trial is. Raises Crash or Fault."""
        self._deadline = time.monotonic() + self._settings.turn_timeout_seconds
        inbox, twin, turn = self._world.inbox, self._world.twin, self._log.turn
        if self._exited():
            self._check_exit()
            if inbox.persistent:
                raise _left_early()
            self.end()
        if not self._process:
            environment = self._world.environment | ({"PORT": str(self._port)} if self._port else {})
            self._process = self._launcher.start(environment, self._output, self._wake)
        poll = _PORT_POLL_SECONDS if self._port else None
        self._wait(lambda: inbox.taken == turn or twin.socket_connected or self._listens(), poll)
        if self._log.ended:
            return
        if inbox.taken == turn:
            self._await_reply()
        elif self._exited():
            self._check_exit()
            if turn > 1 and inbox.persistent:
                raise _left_early()
            message = "The agent exited without asking for a message. End its entry point with chat(reply)."
            raise Fault("harness", "agent_not_connected", message)
        else:
            self._deliver_by_slack()

    def finish(self) -> None:
        """An agent that holds the conversation in one process gets to return from `chat`."""
        self._world.inbox.close()
        if self._process and self._world.inbox.taken:
            self._await_exit()
        # A write that the agent did not wait for still counts.
        log = self._log
        if not log.wait(lambda: not self._world.tools.is_answering, self._settings.turn_timeout_seconds):
            log.spoil(self._model_too_slow())

    def end(self) -> None:
        if process := self._process:
            self._process = None
            process.end()

    def _await_reply(self) -> None:
        inbox = self._world.inbox
        self._wait(lambda: inbox.answered == inbox.taken)
        if self._log.ended:
            return
        if inbox.answered != inbox.taken:
            self._check_exit()
            if not self._responded():
                raise AgentCrash("agent_no_reply", "The agent took the message and exited without an answer.")
        if not inbox.persistent:
            self._await_exit()

    def _await_exit(self) -> None:
        if self._log.wait(self._exited, EXIT_SECONDS):
            self._check_exit()
        self.end()

    def _deliver_by_slack(self) -> None:
        twin, log, quiet = self._world.twin, self._log, self._settings.quiet_seconds
        if twin.socket_connected:
            twin.deliver_by_socket()
        elif problem := twin.deliver_by_http(f"http://127.0.0.1:{self._port}{self._settings.events_path}"):
            self._check_exit()
            raise Fault("harness", "event_not_delivered", problem)

        def settled() -> bool:
            now = time.monotonic()
            is_busy = log.calls_in_flight or twin.still_writing or self._world.tools.is_answering
            if is_busy or (silent := now - log.last_activity) < quiet:
                return False
            factor = QUIET_FACTOR if log.of_kind("model_call") else QUIET_FACTOR_UNSEEN
            waited_enough = silent >= quiet * factor or now >= self._deadline - quiet
            return twin.reply() is not None or (waited_enough and self._responded())

        self._wait(settled, quiet / 10)
        if self._exited() and not log.ended:
            self._check_exit()
            if not self._responded():
                raise AgentCrash("agent_no_reply", "The agent got the event and exited without an answer.")

    def _responded(self) -> bool:
        """With words, or with an act in Slack."""
        return self._world.twin.reply() is not None or self._log.turn in answered_turns(self._log.events)

    def _wait(self, until: Callable[[], bool], poll: float | None = None) -> None:
        """Also returns when the agent exits or the trial ends."""
        while (left := self._deadline - time.monotonic()) > 0:
            if self._log.wait(lambda: self._exited() or until(), min(left, poll or left)) or self._log.ended:
                return
        log, seconds = self._log, f"{self._settings.turn_timeout_seconds:g} seconds"
        asked = [e for e in log.events if e["kind"] == "model_call" or e.get("source") == "simulated"]
        answered = sum(event["turn"] == log.turn and not event.get("provider_failed") for event in asked)
        if log.calls_in_flight and answered < LOOPING_CALLS:
            raise self._model_too_slow()
        raise AgentCrash("agent_timeout", f"The agent did not finish its turn in {seconds}, and was ended.")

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
            words = self._last_words()
            advice = _UNCAUGHT if "replayproof_sdk.errors.ToolError: " in words else ""
            raise AgentCrash("agent_crashed", f"The agent {how}.{advice}{words}")

    def _last_words(self) -> str:
        with suppress(OSError, IndexError), self._output.open("rb") as file:
            file.seek(max(0, self._output.stat().st_size - 4096))
            lines = file.read().decode(errors="replace").strip().splitlines()
            if lines[-1].startswith("Node.js v"):
                # Node prints its error first, then the stack and its own version.
                lines = [line for line in lines if re.match(r"\S*Error\b", line)] or lines
            return f" It last printed: {lines[-1][:300]}"
        return ""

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


# MERGED: One trial: the conversation happens again, and is graded.


MODEL_CUSTOMER_TURNS = 20


def run_trial(
    stage: ReplayContext, case: LoadedScene, number: int, log: TrialLog, output: Path
) -> TrialResult:
    """Spoiling the log from another thread ends the trial. `output` gets what the agent prints."""
    started = time.monotonic()
    with open_trial_services(stage, case, log) as world:
        agent = AgentDriver(stage, world, output)
        crash = None
        try:
            ending = _converse(stage, case, world, agent)
            agent.finish()
            world.attempts.give_up_all(blame_provider=True)
            log.finish(ending)
        except AgentCrash as error:
            # An agent that timed out by its own fault was ended in the middle of whatever it had asked.
            world.attempts.give_up_all(blame_provider=error.code != "agent_timeout")
            crash = error
            log.finish("crash")
        except Fault as fault:
            log.spoil(fault)
        except Refusal:
            raise
        except Exception as error:
            log.spoil_by_error(error)
        finally:
            log.finish("fault")
            agent.end()
            world.attempts.give_up_all(blame_provider=False)
            world.tools.close()
    unwrapped = world.wrapped.conclude()
    _log_failure(log, crash if log.ended == "crash" else None)
    # An agent that crashed may never have come to wrap its tools, and has failed whatever they did.
    if unwrapped and not log.of_kind("crash"):
        log.invalidate(unwrapped)
    duration_ms = (time.monotonic() - started) * 1000
    return grade_trial(stage, case, number, log).model_copy(update={"duration_ms": duration_ms})


def _converse(stage: ReplayContext, case: LoadedScene, world: TrialServices, agent: AgentDriver) -> str:
    log, options = world.log, stage.settings.run
    deadline = time.monotonic() + options.timeout_seconds
    messages: Iterator[str] = iter(case.messages)
    most_turns = options.max_turns
    if case.scene.customer and stage.customer == "model" and stage.models:
        messages = model_customer_messages(case.scene.customer, stage.models, lambda: log.of_kind("message"))
        most_turns = most_turns or max(MODEL_CUSTOMER_TURNS, len(case.messages))
    while not log.ended and (text := next(messages, None)) is not None:
        if log.turn == most_turns:
            return "turn_limit"
        if log.turn and time.monotonic() > deadline:
            return "time_limit"
        with log.changing():
            log.turn += 1
            log.add("message", role="user", content=text)
            world.twin.post_as_customer(text)
        try:
            agent.answer()
        finally:
            if (reply := world.twin.reply()) is not None:
                log.add("message", role="assistant", content=reply)
    return "customer_done"


def _log_failure(log: TrialLog, crash: AgentCrash | None) -> None:
    """Says whose fault it is, if the agent did not work."""
    if log.fault:
        return
    if log.ended == "too_many_calls":
        crash = AgentCrash("too_many_calls", f"The agent made over {MAX_CALLS:,} tool calls.")
    if failure := model_failure(log.events):
        if failure.party != "agent":
            log.invalidate(Fault(failure.party, failure.code, failure.message))
            log.ended = "fault"
            return
        if not crash:
            crash, log.ended = AgentCrash(failure.code, failure.message), "crash"
    if crash:
        log.add("crash", code=crash.code, message=crash.message)
