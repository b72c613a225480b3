"""Which moves are more than chance, and which tests `--until-decided` gives more trials."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from portal.stats.significance import (
    SequentialPlan,
    fisher,
    look_sizes,
    sequential_plan,
    shared_level,
    within_reach,
)
from replays.engine.reporting.measures import (
    Measure,
    compared_trials,
    measures,
    repeats_a_recording,
    valid_trials,
)
from replays.engine.trials.result import ReplayRecord, SceneResult

# The most often that an unchanged agent may be called changed, anywhere in a whole run.
FALSE_ALARMS = 0.05
# With several tests, the suite as a whole takes this much of it, and the tests share the rest.
SUITE_LEVEL = FALSE_ALARMS / 2

# open: more trials could decide. out_of_reach: more up to the cap would not. capped: there are no more.
Decision = Literal["changed", "open", "out_of_reach", "capped"]


@dataclass(frozen=True, slots=True)
class Finding:
    decision: Decision
    # The p-value at or under which a move is more than chance. None between looks.
    level: float | None


def level_of_a_test(tests: int) -> float:
    return FALSE_ALARMS if tests <= 1 else (FALSE_ALARMS - SUITE_LEVEL) / tests


def decide(found: Sequence[Measure], trials: int, planned: SequentialPlan) -> Finding:
    """`trials` counts invalid ones too, so that the looks fall where they were planned."""
    distinct = list({measure.pattern: measure.counts for measure in found}.values())
    level = shared_level(distinct, planned.level) if trials in planned.looks else None
    if level and any(fisher(counts) <= level for counts in distinct):
        return Finding("changed", level)
    ahead = [look - trials for look in planned.looks if look > trials]
    if not ahead:
        return Finding("capped", level)
    reachable = any(within_reach(counts, more, planned.level) for counts in distinct for more in ahead)
    return Finding("open" if reachable else "out_of_reach", level)


class Looks:
    """`first` trials for each of `scenes` tests, then twice as many at each look, up to `cap`."""

    def __init__(self, baseline: ReplayRecord | None, first: int, cap: int, scenes: int) -> None:
        self.first, self.cap, self.scenes = first, max(first, cap), scenes
        self._sizes = look_sizes(first, cap)
        self._baseline = {scene.name: scene for scene in baseline.scenes} if baseline else {}

    def plan(self, baseline_trials: int) -> SequentialPlan:
        return sequential_plan(baseline_trials, self._sizes, level_of_a_test(self.scenes))

    def more(self, scene: SceneResult) -> int:
        """How many more trials to give the test now. Ask again when they have all ended."""
        done = len(scene.trials)
        if done >= self.cap:
            return 0
        to_next_look = next(size for size in self._sizes if size > done) - done
        if done not in self._sizes:
            return to_next_look
        return to_next_look if self._undecided(scene) else 0

    def _undecided(self, scene: SceneResult) -> bool:
        after, old = compared_trials(scene), self._baseline.get(scene.name)
        if not valid_trials(scene) or repeats_a_recording(scene):
            return False
        if not old or not valid_trials(old) or repeats_a_recording(old):
            # Nothing to decide against. Trials that disagree are where more of them make a better baseline.
            return any(0 < each.counts.after < each.counts.after_trials for each in measures(after, after))
        found, planned = measures(compared_trials(old), after), self.plan(len(valid_trials(old)))
        return decide(found, len(scene.trials), planned).decision == "open"
