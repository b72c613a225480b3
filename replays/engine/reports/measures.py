"""Define what two replays of a scene are compared on: the verdict, crashes, each check and each write."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Literal, NamedTuple

from evals.scoring.verdict import held_by
from portal.stats.significance import TrialCounts
from replays.engine.tools.recorded_calls import canonical_json
from replays.engine.trials.result import SceneResult, TrialResult

Ignored = Mapping[str, set[str]]


Kind = Literal["verdict", "crash", "check", "write"]
WhyNot = Literal["edited", "added", "removed", "not_graded_before", "not_graded_after"]
# The name of a verdict that was worked out again without the checks that are not comparable.
SHARED_CHECKS = "shared_checks"
Trials = Sequence[TrialResult]
# None where a trial says nothing either way.
Outcomes = tuple[bool | None, ...]


class WriteKey(NamedTuple):
    tool: str
    # Canonical, compact JSON, without the ignored arguments.
    arguments: str
    # 2 for the second such write within one trial.
    repeat: int


def ignored_arguments(trials: Iterable[TrialResult]) -> Ignored:
    """Pool each tool's ignored arguments, so that ignoring one more does not look like a change."""
    ignored: dict[str, set[str]] = defaultdict(set)
    for trial in trials:
        for action in (*trial.actions, *(trial.other_calls or ())):
            ignored[action.tool].update(action.ignored)
    return ignored


def writes_of(trial: TrialResult, ignored: Ignored, also: Collection[str] = ()) -> dict[WriteKey, bool]:
    """Each write that the agent asked for, and whether it was refused. `also` names more tools to count."""
    seen: Counter[tuple[str, str]] = Counter()
    writes = {}
    for action in (*trial.actions, *(call for call in trial.other_calls or () if call.tool in also)):
        call = action.tool, canonical_json(action.arguments, ignored[action.tool])
        seen[call] += 1
        writes[WriteKey(*call, seen[call])] = action.source == "failed"
    return writes


@dataclass(frozen=True)
class Measure:
    """One yes-or-no outcome, in each trial of the baseline and of the new replay."""

    kind: Kind
    before: Outcomes
    after: Outcomes
    name: str = ""
    write: WriteKey | None = None
    # Trials in which the write was refused, before and after.
    refused: tuple[int, int] = (0, 0)

    @cached_property
    def counts(self) -> TrialCounts:
        before, after = self.before, self.after
        return TrialCounts(
            before.count(True),
            len(before) - before.count(None),
            after.count(True),
            len(after) - after.count(None),
        )

    @property
    def moved(self) -> bool:
        return self.counts.before * self.counts.after_trials != self.counts.after * self.counts.before_trials

    @property
    def pattern(self) -> Outcomes:
        """Equal for measures that agree, or disagree, in every trial, which then count as one finding."""
        outcomes = self.before + self.after
        first = next(outcome for outcome in outcomes if outcome is not None)
        return tuple(None if outcome is None else outcome == first for outcome in outcomes)


def valid_trials(scene: SceneResult) -> list[TrialResult]:
    return sorted((trial for trial in scene.trials if trial.valid), key=lambda trial: trial.trial)


def compared_trials(scene: SceneResult) -> list[TrialResult]:
    kept = (trial for trial in scene.trials if trial.valid or trial.actions or trial.passed is False)
    return sorted(kept, key=lambda trial: trial.trial)


def repeats_a_recording(scene: SceneResult) -> bool:
    return {trial.repeats_a_recording for trial in scene.trials if trial.valid} == {True}


def measures(before: Trials, after: Trials) -> list[Measure]:

    def measure(kind: Kind, outcome: Callable[[TrialResult], bool | None], name: str = "") -> Measure:
        return Measure(kind, tuple(map(outcome, before)), tuple(map(outcome, after)), name)

    left_out = incomparable_checks(before, after)
    shared = [name for name in _digests(after) if name not in left_out]

    def verdict(trial: TrialResult) -> bool | None:
        if not left_out:
            return trial.passed
        # A new or stricter check must not read as a worse agent, nor an ungraded one as a better.
        held = held_by(trial.conduct.verdict(_passed(trial, n) for n in shared if n not in trial.skipped))
        return None if held and trial.passed is None else held

    found = [
        measure("verdict", verdict, SHARED_CHECKS if left_out else ""),
        measure("crash", lambda trial: True if trial.crashed else False if trial.valid else None),
        *(measure("check", partial(_passed, name=name), name) for name in shared),
        *_writes(before, after),
    ]
    return [each for each in found if each.counts.before_trials and each.counts.after_trials]


def incomparable_checks(before: Trials, after: Trials) -> dict[str, WhyNot]:
    old, new = _digests(before), _digests(after)
    if not all(any(trial.conduct.ran_to_its_end for trial in side) for side in (before, after)):
        # An early end may leave checks ungraded, which does not make them other checks.
        return {name: "edited" for name in new if old.get(name, new[name]) != new[name]}
    reasons: dict[str, WhyNot] = {}
    for name in old | new:
        graded = [any(_passed(trial, name) is not None for trial in side) for side in (before, after)]
        if name not in old or name not in new:
            reasons[name] = "added" if name in new else "removed"
        elif old[name] != new[name]:
            reasons[name] = "edited"
        elif graded[0] != graded[1]:
            reasons[name] = "not_graded_after" if graded[0] else "not_graded_before"
    return reasons


def _digests(trials: Trials) -> dict[str, str | None]:
    return {result["name"]: result.get("digest") for trial in trials for result in trial.checks}


def _passed(trial: TrialResult, name: str) -> bool | None:
    return next((result.get("passed") for result in trial.checks if result["name"] == name), None)


def incomparable_writes(before: Trials, after: Trials) -> list[str]:
    """The tools of writes that one side made, where the other side cannot show that it did not."""
    unknown = (
        each
        for each in _writes(before, after)
        if not (each.counts.before_trials and each.counts.after_trials)
    )
    return sorted({each.name for each in unknown})


def edited_effects(before: Trials, after: Trials) -> list[str]:
    """The tools that were called as a write on one side, and as a read or a pure tool on the other."""
    others = {call.tool for trial in (*before, *after) for call in trial.other_calls or ()}
    return sorted(others & _write_tools(before, after))


def edited_stubs(before: Trials, after: Trials) -> list[str]:
    old, new = ({pair for trial in side for pair in trial.stubs.items()} for side in (before, after))
    return sorted({tool for tool, _ in old ^ new})


def met_other_stubs(before: Trials, after: Trials) -> bool:
    """Whether today's stubs might have given the baseline other answers, which makes it another test."""
    edited = edited_stubs(before, after)
    calls = (call for trial in before for call in (*trial.actions, *(trial.other_calls or ())))
    # Only the scene's own recording comes before a stub.
    return any(call.tool in edited and call.source != "replayed" for call in calls) or any(
        edited and trial.other_calls is None and set(trial.answers) - {"replayed"} for trial in before
    )


def _write_tools(before: Trials, after: Trials) -> set[str]:
    return {action.tool for trial in (*before, *after) for action in trial.actions}


def _writes(before: Trials, after: Trials) -> Iterator[Measure]:
    ignored, tools = ignored_arguments([*before, *after]), _write_tools(before, after)
    old, new = ([writes_of(trial, ignored, tools) for trial in side] for side in (before, after))
    ended = [[trial.conduct.ran_to_its_end for trial in side] for side in (before, after)]

    def outcomes(write: WriteKey, made: list[dict[WriteKey, bool]], whole: list[bool]) -> Outcomes:
        # A trial that ended early might still have made the write, so it says nothing.
        return tuple(
            True if write in own else False if end else None for own, end in zip(made, whole, strict=True)
        )

    for write in sorted({write for made in old + new for write in made}):
        yield Measure(
            "write",
            before=outcomes(write, old, ended[0]),
            after=outcomes(write, new, ended[1]),
            name=write.tool,
            write=write,
            refused=(sum(made.get(write, 0) for made in old), sum(made.get(write, 0) for made in new)),
        )
