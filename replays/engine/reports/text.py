"""Write a replay's summary and comparison for a terminal."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from evals.scoring.verdict import combine
from replayproof.common.text import counted, escape_controls
from replays.engine.reports import wording
from replays.engine.reports.comparison import BaselineComparison, SceneComparison
from replays.engine.reports.fault_summary import (
    FaultSummary,
    FaultTrialSummary,
    fault_counts,
    fault_notes,
    fault_remarks,
    fault_title,
    scene_outcome,
)
from replays.engine.reports.summary import CauseSeen, ReplaySummary, SceneSummary

MARKS = {"passed": "✓", "failed": "✗", "no_verdict": "?"}
LONGEST_QUOTE = 240
MOST_REMARKS = 3
MOST_WRITES = 12
_ORDER = ("passed", "no_verdict", "failed")


def summary_text(summary: ReplaySummary) -> str:
    """Failures come last, next to the totals, where a long replay's output stops scrolling."""
    common = _common_reasons(summary)
    scenes = sorted(summary.tests, key=lambda scene: _ORDER.index(scene.status))
    totals = summary.totals
    crashed = [f"{totals.crashed} crashed"] if totals.crashed else []
    return _joined(
        [
            *(line for scene in scenes for line in _scene_lines(scene, common)),
            *[""] * bool(scenes),
            f"{counted(len(scenes), 'scene')}: {wording.statuses(summary)}",
            "  trials: " + ", ".join([wording.passes(totals), *crashed, *wording.left_out(totals)]),
            f"  {wording.tool_answers(totals)}",
            *(
                f"  {wording.PRODUCTION[state]} in {counted(count, 'scene')}"
                for state in ("came_back", "did_not_come_back", "unknown")
                if (count := sum(scene.production_failure == state for scene in scenes))
            ),
            *(
                f"  {name} not graded in {counted(count, 'scene')}: {_quote(reason)}"
                for (name, reason), count in common.items()
            ),
            f"  model answers {summary.model_answers}, customer {summary.customer}; "
            + wording.spending(summary),
            *wording.network_warnings(summary),
            *wording.replay_notes(summary),
            *(["", *_fault_lines(summary.fault_trials)] if summary.fault_trials else []),
        ]
    )


def comparison_text(comparison: BaselineComparison, *, in_portal: bool = False) -> str:
    gaps = defaultdict(list)
    for scene in comparison.tests:
        if scene.gap:
            gaps[scene.gap].append(scene.name)
    return _joined(
        [
            f"Compared with the baseline {comparison.baseline_run_id}",
            *(f"Warning: {warning}" for warning in wording.warnings(comparison) if not in_portal),
            *(line for scene in comparison.tests for line in _comparison_lines(scene)),
            *(f"Not compared, {wording.GAP[gap]}: {_names(names)}" for gap, names in gaps.items()),
            "",
            wording.comparison_totals(comparison),
            *([wording.suite_line(comparison.suite)] if comparison.suite else []),
            *(wording.portal_notes if in_portal else wording.advice)(comparison),
        ]
    )


def scene_text(scene: SceneSummary) -> str:
    return _joined(_scene_lines(scene, {}))


def _scene_lines(scene: SceneSummary, common: dict[tuple[str, str], int]) -> Iterator[str]:
    told = scene.production_failure not in ("none", "not_graded")
    production = f"; {wording.PRODUCTION[scene.production_failure]}" if told else ""
    yield f"{MARKS[scene.status]} {scene.name}  {wording.outcome(scene)}{production}"
    if unsealed := [trial.trial for trial in scene.trials if trial.unsealed]:
        yield f"    ! unsealed, {wording.trial_numbers(unsealed)}"
    if scene.reached:
        yield f"    really reached: {_names(scene.reached)}"
    for word, causes in (("! invalid", scene.faults), (None, scene.crashes)):
        lines = _few([_cause_line(word or f"✗ {why.deed}", why) for why in causes])
        for index, line in enumerate(lines):
            yield line
            if len(lines) == len(causes) or index < MOST_REMARKS:
                yield from filter(None, causes[index].stub.split("\n"))
    yield from (
        f"    ? cut short, {wording.trial_numbers(why.trials)}: {why.text}" for why in scene.cut_short
    )
    for check in scene.checks:
        if check.skipped:
            yield f"    - {check.name}  skipped on purpose"
        if check.failed:
            yield f"    ✗ {check.name}  {wording.check_failure(check)}"
            yield from _few(
                [
                    f"      {wording.trial_numbers(seen.trials)}: {_quote(seen.text)}"
                    for seen in check.failures
                ]
            )
        yield from _few(
            [
                f"    - {check.name}  not graded in {wording.trial_numbers(why.trials)}"
                + ("" if (check.name, why.text) in common else f": {_quote(why.text)}")
                for why in check.not_graded
            ]
        )
    yield from _few(
        [
            f"    ~ {wording.trial_numbers(where.trials)} {_quote(wording.divergence(where))}"
            for where in scene.divergences
        ]
    )
    if scene.valid:
        yield f"    {wording.tool_answers(scene)}" + ("" if scene.writes else "; no writes")
    if scene.writes:
        yield f"    writes, in how many of {counted(len(scene.trials), 'trial')}:"
        writes = [
            f"      {write.trials}/{len(scene.trials)}  {write.tool} {_clip(write.arguments)}"
            + wording.write_marks(write)
            for write in scene.writes
        ]
        yield from _few(writes, MOST_WRITES)


def _cause_line(word: str, why: CauseSeen) -> str:
    short = why.model_copy(update={"message": _quote(why.sentence, 2 * LONGEST_QUOTE)})
    return f"    {word}, {wording.trial_numbers(why.trials)}: {wording.cause(short)}"


def faults_text(faults: FaultSummary) -> str:
    return _joined(_fault_lines(faults))


def _fault_lines(faults: FaultSummary) -> Iterator[str]:
    yield f"Fault trials, each with one tool answer spoiled (at most {faults.max_trials} a scene)"
    by_scene: dict[str, list[FaultTrialSummary]] = {gap.scene: [] for gap in faults.gaps}
    for trial in faults.trials:
        by_scene.setdefault(trial.scene, []).append(trial)
    gaps = {gap.scene: gap.reason for gap in faults.gaps}
    statuses = {
        name: combine([trial.status for trial in trials] + ["no_verdict"] * (name in gaps))
        for name, trials in by_scene.items()
    }
    for name in sorted(by_scene, key=lambda name: _ORDER.index(statuses[name])):
        trials = by_scene[name]
        yield f"{MARKS[statuses[name]]} {name}  {scene_outcome(trials)}"
        for trial in (trial for trial in trials if trial.status != "passed"):
            yield f"    {MARKS[trial.status]} fault-{trial.trial}: {fault_title(trial)}"
            yield from (f"      {_quote(remark, 2 * LONGEST_QUOTE)}" for remark in fault_remarks(trial))
        if name in gaps:
            yield f"    ? {gaps[name]}"
    yield f"{counted(len(faults.trials), 'fault trial')}: {fault_counts(faults)}"
    yield from fault_notes(faults)


def _comparison_lines(scene: SceneComparison) -> Iterator[str]:
    if scene.moves or wording.incomparable(scene):
        yield f"{scene.name}  {wording.chance(scene) if scene.moves else 'nothing comparable moved'}"
    for move in scene.moves:
        yield f"    {wording.move_line(move)}"
        # This gets a line of its own, because programs parse the line above.
        if scene.decision == "changed" and move.could_be_chance and move.p_value is not None:
            yield f"      could be chance ({wording.p_value(move.p_value)})"
    yield from (f"    {note}" for note in wording.incomparable(scene))


def _common_reasons(summary: ReplaySummary) -> dict[tuple[str, str], int]:
    """Why a check was not graded is said once, under the totals, when several scenes share it."""
    counts = Counter(
        (check.name, why.text)
        for scene in summary.tests
        for check in scene.checks
        for why in check.not_graded
    )
    return {reason: count for reason, count in counts.items() if count > 1}


def _few(lines: Sequence[str], most: int = MOST_REMARKS) -> Sequence[str]:
    if len(lines) <= most + 1:
        return lines
    return [*lines[:most], f"      and {len(lines) - most} more, in --json and the HTML report"]


def _names(names: Sequence[str], most: int = 10) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def _clip(text: str, longest: int = LONGEST_QUOTE) -> str:
    """Shorten the text but keep its end, where an error says what to do and similar arguments differ."""
    return text if len(text) <= longest else f"{text[: longest * 2 // 3]}…{text[-(longest // 3) :]}"


def _quote(text: str, longest: int = LONGEST_QUOTE) -> str:
    return _clip(" ".join(text.split()), longest)


def _joined(lines: Iterable[str]) -> str:
    """Every line is escaped here, so that recorded text cannot start a line or steer the terminal."""
    return "\n".join(map(escape_controls, lines))
