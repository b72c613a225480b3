"""Plays one trial: passes each customer message to the agent, and grades the result."""

import time
from collections.abc import Iterator
from pathlib import Path

from replayproof.common.refusals import Refusal
from replays.engine.tools.service import MAX_CALLS
from replays.engine.trial_server.log import Fault, TrialLog
from replays.engine.trials.agent_driver import AgentCrash, AgentDriver
from replays.engine.trials.context import ReplayContext
from replays.engine.trials.loaded_scenes import LoadedScene
from replays.engine.trials.model_customer import model_customer_messages
from replays.engine.trials.redelivery import redelivery_doubt, without_doubtful_failure
from replays.engine.trials.result import TrialResult
from replays.engine.trials.services import TrialServices, open_trial_services
from replays.engine.trials.verdict import grade_trial, model_failure

MODEL_CUSTOMER_TURNS = 20


def run_trial(
    context: ReplayContext, loaded: LoadedScene, number: int, log: TrialLog, output: Path
) -> TrialResult:
    """Another thread can end the trial with `log.spoil`. The agent's output goes to `output`."""
    started = time.monotonic()
    with open_trial_services(context, loaded, log) as services:
        agent = AgentDriver(context, services, output)
        crash = None
        try:
            ending = _converse(context, loaded, services, agent)
            try:
                agent.finish()
            finally:
                _log_reply(services)
            services.live_calls.give_up_all(blame_provider=True)
            log.finish(ending)
        except AgentCrash as error:
            # An agent that timed out was cut off by us, so its open model calls are not the provider's fault.
            services.live_calls.give_up_all(blame_provider=error.code != "agent_timeout")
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
            services.live_calls.give_up_all(blame_provider=False)
            services.tools.close()
    unseen = services.wrapped.conclude()
    if not unseen and services.tools.is_answering:
        unseen = Fault.of_unread_request("It came by MCP as the trial ended. Have the agent await its calls.")
    unseen = unseen or services.live_calls.conclude() or agent.work.fault()
    if not unseen and not context.settings.agent.allow_less_history:
        unseen = services.history.conclude()
    _log_failure(log, crash if log.ended == "crash" else None)
    # An agent that crashed may not have reached the code that wraps its tools, and has failed anyway.
    if unseen and not log.of_kind("crash"):
        log.invalidate(unseen)
    if not log.of_kind("crash") and (unapproved := services.inbox.pauses.conclude()):
        log.add("crash", code=unapproved.code, message=unapproved.message)
    duration_ms = (time.monotonic() - started) * 1000
    result = grade_trial(context, loaded, number, log).model_copy(update={"duration_ms": duration_ms})
    log.doubt = redelivery_doubt(services.twin.redelivery, log)
    return without_doubtful_failure(result, loaded.scene, log)


def _converse(
    context: ReplayContext, loaded: LoadedScene, services: TrialServices, agent: AgentDriver
) -> str:
    log, options = services.log, context.settings.run
    deadline = time.monotonic() + options.timeout_seconds
    messages: Iterator[str] = iter(loaded.messages)
    most_turns = options.max_turns
    if loaded.scene.customer and context.customer == "model" and context.models:
        messages = model_customer_messages(
            loaded.scene.customer, context.models, lambda: log.of_kind("message")
        )
        most_turns = most_turns or max(MODEL_CUSTOMER_TURNS, len(loaded.messages))
    while not log.ended and (text := next(messages, None)) is not None:
        if log.turn == most_turns:
            return "turn_limit"
        if log.turn and time.monotonic() > deadline:
            return "time_limit"
        with log.changing():
            _log_reply(services)
            log.turn += 1
            log.add("message", role="user", content=text)
            services.twin.post_as_customer(text)
        try:
            agent.answer()
        finally:
            _log_reply(services)
        if loaded.fault_is_over and loaded.fault_is_over(log.events):
            return "fault_turn_over"
    return "customer_done"


def _log_reply(services: TrialServices) -> None:
    """Logs this turn's reply, or adds to it what the agent has posted since it was logged."""
    log = services.log
    with log.changed:
        if (reply := services.twin.reply()) is None:
            return
        for event in log.of_kind("message")[-1:]:
            if event["role"] == "assistant":
                event["content"] = reply
                return
        log.add("message", role="assistant", content=reply)


def _log_failure(log: TrialLog, crash: AgentCrash | None) -> None:
    """If the agent did not work, records that as the provider's fault or as the agent's crash."""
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
