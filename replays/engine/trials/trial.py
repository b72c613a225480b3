"""One trial: the conversation happens again, and is graded."""

import time
import traceback
from collections.abc import Iterator
from pathlib import Path

from replayproof.common.refusals import Refusal
from replays.engine.tools.service import MAX_CALLS
from replays.engine.trials.case import LoadedScene
from replays.engine.trials.conduct import model_failure
from replays.engine.trials.customer import model_customer_messages
from replays.engine.trials.result import TrialResult
from replays.engine.trials.stage import ReplayContext
from replays.engine.trials.turns import AgentCrash, AgentDriver
from replays.engine.trials.verdict import grade_trial
from replays.engine.world.assembly import TrialServices, open_trial_services
from replays.engine.world.log import Fault, TrialLog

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
            log.add("harness_error", traceback=traceback.format_exc())
            log.spoil(Fault.of_harness(error))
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
