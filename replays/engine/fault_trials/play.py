"""Plays one fault trial."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from replays.engine.fault_trials.findings import fault_outcome
from replays.engine.fault_trials.repeats import took_effect
from replays.engine.fault_trials.usual import UsualTrials, reply_in
from replays.engine.trial_server.log import Event, TrialLog
from replays.engine.trials.context import ReplayContext
from replays.engine.trials.loaded_scenes import LoadedScene
from replays.engine.trials.redelivery import without_doubtful_failure
from replays.engine.trials.result import InjectedFault, TrialResult
from replays.engine.trials.trial import run_trial


def run_fault_trial(
    context: ReplayContext,
    loaded: LoadedScene,
    number: int,
    log: TrialLog,
    output: Path,
    fault: InjectedFault,
    ordinary: Sequence[Sequence[Event]],
) -> TrialResult:
    """As `run_trial`. `ordinary` has the events of the scene's ordinary trials that worked."""
    # The checks describe a conversation in which the tools work, so a good agent would fail them here.
    scene = loaded.scene.model_copy(update={"checks": []})
    spoiled = replace(loaded, scene=scene, injected=fault, fault_is_over=partial(_is_over, ordinary))
    # The ordinary trials check the agent's memory. Here it may rightly drop the turn that failed.
    agent = context.settings.agent.model_copy(update={"allow_less_history": True})
    lenient = replace(context, settings=context.settings.model_copy(update={"agent": agent}))
    result = run_trial(lenient, spoiled, number, log, output)
    judge = None if context.settings.run.skip_judged else context.models
    result.injected = fault_outcome(
        fault, result, log.events, ordinary, loaded.scene, context.settings, judge
    )
    return without_doubtful_failure(result, loaded.scene, log)


def _is_over(ordinary: Sequence[Sequence[Event]], events: Sequence[Event]) -> bool:
    """The customer's later messages were written for the usual replies, so any other reply ends the trial.

    A usual reply after a spoiled read shows nothing yet, since the write that rests on it may come later.
    A write that took effect is followed to the end, since the agent may have put off its retry.
    """
    if (at := next((at for at, event in enumerate(events) if event.get("injected")), None)) is None:
        return False
    spoiled, turn = events[at], events[-1]["turn"]
    if took_effect(spoiled):
        return False
    recorded = any(event["kind"] == "model_call" and event["source"] == "recorded" for event in events[at:])
    if spoiled["effect"] == "write" or recorded:
        return True
    return reply_in(events, turn) not in UsualTrials(ordinary, spoiled, turn).replies
