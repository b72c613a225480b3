"""Plays one fault trial."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from replays.engine.fault_trials.findings import fault_outcome
from replays.engine.trial_server.log import Event, TrialLog
from replays.engine.trials.context import ReplayContext
from replays.engine.trials.loaded_scenes import LoadedScene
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
    unchecked = replace(loaded, scene=loaded.scene.model_copy(update={"checks": []}), injected=fault)
    result = run_trial(context, unchecked, number, log, output)
    judge = None if context.settings.run.skip_judged else context.models
    result.injected = fault_outcome(
        fault, result, log.events, ordinary, loaded.scene, context.settings, judge
    )
    return result
