"""Compare a replay with its baseline: what moved, and which moves are more than chance.

Each measure of a scene gets Fisher's exact test, and the passes over all scenes get a stratified test. The
significance levels are shared out so that an unchanged agent is called changed in at most 5% of replays. With
`--until-decided` a scene gets more trials in batches, and its results are tested only at the end of each
batch, which is called a look.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel

from portal.stats.significance import (
    SequentialPlan,
    TrialCounts,
    fisher,
    look_sizes,
    sequential_plan,
    shared_level,
    stratified,
    within_reach,
)
from replays.engine.reports.measures import (
    SHARED_CHECKS,
    Kind,
    Measure,
    WhyNot,
    compared_trials,
    edited_effects,
    edited_stubs,
    incomparable_checks,
    incomparable_writes,
    measures,
    met_other_stubs,
    repeats_a_recording,
    valid_trials,
)
from replays.engine.trials.result import ReplayOrigin, ReplayRecord, SceneResult, TrialResult

# The most often that an unchanged agent may be called changed, anywhere in a whole replay.
FALSE_ALARMS = 0.05
# With several scenes, the suite as a whole takes this much of it, and the scenes share the rest.
SUITE_LEVEL = FALSE_ALARMS / 2

# "open" means that more trials could decide, "out_of_reach" that even the most allowed would not, and
# "capped" that no more are allowed.
Decision = Literal["changed", "open", "out_of_reach", "capped"]


Gap = Literal[
    "only_in_baseline",
    "only_in_this_run",
    "no_valid_before",
    "no_valid_after",
    "no_valid_trials",
    "stubs_changed",
]
Repeats = Literal["both", "before", "after"]


class Share(BaseModel):
    count: int
    trials: int
    # For a write, how many of the counted trials had it refused.
    refused: int = 0


class Move(BaseModel):
    """A verdict and a check count passes. A crash and a write count the trials that had one."""

    kind: Kind
    # The check's or the tool's name, or `shared_checks` for a verdict without the incomparable checks.
    name: str
    arguments: str | None
    repeat: int | None
    before: Share
    after: Share
    # Fisher's p-value without correction. This and the next are None when trials only repeat a recording.
    p_value: float | None
    could_be_chance: bool | None


class SceneComparison(BaseModel):
    name: str
    gap: Gap | None = None
    moves: list[Move] = []
    # Neither its verdict nor any check has an outcome on both sides.
    writes_only: bool = False
    # The verdict is compared without these checks.
    incomparable_checks: dict[str, WhyNot] = {}
    # Tools with a write on one side, where no trial of the other side ran to its end.
    incomparable_writes: list[str] = []
    # Tools that are writes on one side only. Their calls are counted on both.
    edited_effects: list[str] = []
    # Tools whose stubs have changed. The baseline made no call that they could have answered.
    edited_stubs: list[str] = []
    # Tools with new writes, whose calls the baseline would not list if they were reads then.
    unlisted_before: list[str] = []
    # The side whose trials only repeat a recording, which leaves the scene without p-values.
    repeats: Repeats | None = None
    # The p-value at or under which a move is more than chance, after every correction.
    level: float | None = None
    # Without `--until-decided` there is one look, after the last trial.
    decision: Decision | None = None


class SuiteComparison(BaseModel):
    """The passes over all scenes that have verdicts from independent trials on both sides."""

    tests: int
    before: Share
    after: Share
    # True when some scenes had more trials than others, and those were left out.
    first_trials_only: bool
    shared_checks_only: bool
    p_value: float
    level: float
    could_be_chance: bool


class ModeChange(BaseModel):
    setting: Literal["model_answers", "customer"]
    before: str
    after: str
    # Empty when it holds for every scene on both sides.
    tests: list[str] = []


class BaselineComparison(BaseModel):
    baseline_run_id: str
    baseline_started_at: str
    baseline_stopped: bool
    # By scene, the replay that its baseline comes from, where that is not `baseline_run_id`.
    earlier_baselines: dict[str, str] = {}
    run_id: str
    # The cap of `--until-decided`.
    max_trials: int | None
    mode_changes: list[ModeChange]
    # How many trials ran unsealed on each side, in the scenes that both have.
    unsealed_before: int = 0
    unsealed_after: int = 0
    tests: list[SceneComparison]
    suite: SuiteComparison | None
    beyond_chance: bool


@dataclass(frozen=True, slots=True)
class SceneDecision:
    decision: Decision
    # None between looks.
    level: float | None


def level_of_a_scene(scenes: int) -> float:
    return FALSE_ALARMS if scenes <= 1 else (FALSE_ALARMS - SUITE_LEVEL) / scenes


def decide(found: Sequence[Measure], trials: int, planned: SequentialPlan) -> SceneDecision:
    """`trials` counts invalid ones too, so that the looks fall where they were planned."""
    distinct = list({measure.pattern: measure.counts for measure in found}.values())
    level = shared_level(distinct, planned.level) if trials in planned.looks else None
    if level and any(fisher(counts) <= level for counts in distinct):
        return SceneDecision("changed", level)
    ahead = [look - trials for look in planned.looks if look > trials]
    if not ahead:
        return SceneDecision("capped", level)
    reachable = any(within_reach(counts, more, planned.level) for counts in distinct for more in ahead)
    return SceneDecision("open" if reachable else "out_of_reach", level)


class TrialSchedule:
    """The trials of `--until-decided`: `first` for each scene, then doubling at each look, up to `cap`."""

    def __init__(self, baseline: ReplayRecord | None, first: int, cap: int, scenes: int) -> None:
        self.first, self.cap, self.scenes = first, max(first, cap), scenes
        self._sizes = look_sizes(first, cap)
        self._baseline = {scene.name: scene for scene in baseline.scenes} if baseline else {}

    def plan(self, baseline_trials: int) -> SequentialPlan:
        return sequential_plan(baseline_trials, self._sizes, level_of_a_scene(self.scenes))

    def more(self, scene: SceneResult) -> int:
        """How many more trials to give the scene now. Ask again when they have all ended."""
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
        if not old or not valid_trials(old) or repeats_a_recording(old) or _gap(old, scene):
            # There is no baseline yet. More trials make a better one only where the trials disagree.
            return any(0 < each.counts.after < each.counts.after_trials for each in measures(after, after))
        found, planned = measures(compared_trials(old), after), self.plan(len(valid_trials(old)))
        return decide(found, len(scene.trials), planned).decision == "open"


def compare(
    baseline: ReplayRecord, record: ReplayRecord, schedule: TrialSchedule | None = None
) -> BaselineComparison:
    old, new = ({scene.name: scene for scene in replay.scenes} for replay in (baseline, record))
    gaps = {name: _gap(old.get(name), new.get(name)) for name in new | old}
    independent = [
        (old[name], new[name]) for name in gaps if not (gaps[name] or _repeats(old[name], new[name]))
    ]
    scenes = [
        SceneComparison(name=name, gap=gap)
        if gap
        else _compare_scene(old[name], new[name], schedule, len(independent))
        for name, gap in gaps.items()
    ]
    suite = _compare_suite(independent, schedule.first if schedule else None)
    origins = {name: baseline.origin_of(name) for name in new if name in old}
    return BaselineComparison(
        baseline_run_id=baseline.run_id,
        baseline_started_at=baseline.started_at,
        baseline_stopped=baseline.stopped is not None,
        earlier_baselines={
            name: origin.run_id for name, origin in origins.items() if origin.run_id != baseline.run_id
        },
        run_id=record.run_id,
        max_trials=schedule.cap if schedule else None,
        mode_changes=list(_mode_changes(origins, record)),
        unsealed_before=sum(trial.ran_unsealed for name in origins for trial in old[name].trials),
        unsealed_after=sum(trial.ran_unsealed for name in origins for trial in new[name].trials),
        tests=scenes,
        suite=suite,
        beyond_chance=any(scene.decision == "changed" for scene in scenes)
        or (suite is not None and not suite.could_be_chance),
    )


def _mode_changes(origins: Mapping[str, ReplayOrigin], record: ReplayRecord) -> Iterator[ModeChange]:
    for setting in ("model_answers", "customer"):
        modes = {name: getattr(each, setting) for name, each in origins.items()}
        after = getattr(record, setting)
        for before in sorted(set(modes.values()) - {after}):
            scenes = [name for name, mode in modes.items() if mode == before]
            yield ModeChange(
                setting=setting, before=before, after=after, tests=scenes if len(scenes) < len(modes) else []
            )


def _gap(old: SceneResult | None, new: SceneResult | None) -> Gap | None:
    if old is None or new is None:
        return "only_in_baseline" if old else "only_in_this_run"
    before, after = (bool(valid_trials(side)) or side.verdict == "failed" for side in (old, new))
    if not before:
        return "no_valid_before" if after else "no_valid_trials"
    if not after:
        return "no_valid_after"
    return "stubs_changed" if met_other_stubs(compared_trials(old), compared_trials(new)) else None


def _repeats(old: SceneResult, new: SceneResult) -> Repeats | None:
    if repeats_a_recording(old):
        return "both" if repeats_a_recording(new) else "before"
    return "after" if repeats_a_recording(new) else None


def _compare_scene(
    old: SceneResult, new: SceneResult, schedule: TrialSchedule | None, scenes: int
) -> SceneComparison:
    before, after, done = compared_trials(old), compared_trials(new), len(new.trials)
    found, repeats = measures(before, after), _repeats(old, new)
    planned = (
        schedule.plan(len(valid_trials(old)))
        if schedule
        else SequentialPlan((done,), level_of_a_scene(scenes))
    )
    decided = None if repeats else decide(found, done, planned)
    return SceneComparison(
        name=new.name,
        moves=[move_of(measure, decided) for measure in found if measure.moved],
        writes_only=not any(measure.kind in ("verdict", "check") for measure in found),
        incomparable_checks=incomparable_checks(before, after),
        incomparable_writes=incomparable_writes(before, after),
        edited_effects=edited_effects(before, after),
        edited_stubs=edited_stubs(before, after),
        unlisted_before=_unlisted_before(before, after),
        repeats=repeats,
        level=decided.level if decided else None,
        decision=decided.decision if decided else None,
    )


def _unlisted_before(before: Sequence[TrialResult], after: Sequence[TrialResult]) -> list[str]:
    if not any(
        trial.other_calls is None and sum(trial.answers.values()) > len(trial.actions) for trial in before
    ):
        return []
    old, new = ({action.tool for trial in side for action in trial.actions} for side in (before, after))
    return sorted(new - old)


def move_of(measure: Measure, decided: SceneDecision | None) -> Move:
    counts, write = measure.counts, measure.write
    return Move(
        kind=measure.kind,
        name=measure.name,
        arguments=write.arguments if write else None,
        repeat=write.repeat if write else None,
        before=Share(count=counts.before, trials=counts.before_trials, refused=measure.refused[0]),
        after=Share(count=counts.after, trials=counts.after_trials, refused=measure.refused[1]),
        p_value=fisher(counts) if decided else None,
        could_be_chance=(decided.level is None or fisher(counts) > decided.level) if decided else None,
    )


def _compare_suite(
    pairs: Sequence[tuple[SceneResult, SceneResult]], first: int | None
) -> SuiteComparison | None:
    # Under `--until-decided` a scene got its later trials because of its results. Counting those, on
    # either side, gives each scene a small bias that adds up over a suite.
    olds, news = _evenly([old for old, _ in pairs], None), _evenly([new for _, new in pairs], first)
    verdicts = [
        measure
        for before, after in zip(olds, news, strict=True)
        for measure in measures(compared_trials(before), compared_trials(after))
        if measure.kind == "verdict"
    ]
    strata = [measure.counts for measure in verdicts]
    if len(strata) < 2:
        return None
    total, p_value = TrialCounts(*map(sum, zip(*strata, strict=True))), stratified(strata)
    return SuiteComparison(
        tests=len(strata),
        before=Share(count=total.before, trials=total.before_trials),
        after=Share(count=total.after, trials=total.after_trials),
        first_trials_only=sum(len(scene.trials) for scene in olds + news)
        < sum(len(old.trials) + len(new.trials) for old, new in pairs),
        shared_checks_only=any(measure.name == SHARED_CHECKS for measure in verdicts),
        p_value=p_value,
        level=SUITE_LEVEL,
        could_be_chance=p_value > SUITE_LEVEL,
    )


def _evenly(scenes: Sequence[SceneResult], first: int | None) -> list[SceneResult]:
    kept = first or min((len(scene.trials) for scene in scenes), default=0)
    return [
        scene.model_copy(update={"trials": sorted(scene.trials, key=lambda trial: trial.trial)[:kept]})
        for scene in scenes
    ]
