"""The summary and the comparison, for a terminal."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from replays.engine.reports import wording
from replays.engine.reports.comparison import BaselineComparison, SceneComparison
from replays.engine.reports.summary import ReplaySummary, SceneSummary

MARKS = {"passed": "✓", "failed": "✗", "no_verdict": "?"}
LONGEST_QUOTE = 240
MOST_REMARKS = 3
MOST_WRITES = 12
# Everything that ends a line for some reader, or steers a terminal.
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def summary_text(summary: ReplaySummary) -> str:
    """Failures come last, next to the totals, where a long run's output stops scrolling."""
    common = _common_reasons(summary)
    order = ["passed", "no_verdict", "failed"]
    tests = sorted(summary.tests, key=lambda test: order.index(test.status))
    totals = summary.totals
    crashed = [f"{totals.crashed} crashed"] if totals.crashed else []
    return _joined(
        [
            *(line for test in tests for line in _scene_lines(test, common)),
            *[""] * bool(tests),
            f"{wording.counted(len(tests), 'test')}: {wording.statuses(summary)}",
            "  trials: " + ", ".join([wording.passes(totals), *crashed, *wording.left_out(totals)]),
            f"  {wording.tool_answers(totals)}",
            *(
                f"  {wording.PRODUCTION[state]} in {wording.counted(count, 'test')}"
                for state in ("came_back", "did_not_come_back", "unknown")
                if (count := sum(test.production_failure == state for test in tests))
            ),
            *(
                f"  {name} not graded in {wording.counted(count, 'test')}: {_quote(reason)}"
                for (name, reason), count in common.items()
            ),
            f"  model answers {summary.model_answers}, customer {summary.customer}; "
            + wording.spending(summary),
            *wording.replay_notes(summary),
        ]
    )


def comparison_text(comparison: BaselineComparison, *, in_portal: bool = False) -> str:
    gaps = defaultdict(list)
    for test in comparison.tests:
        if test.gap:
            gaps[test.gap].append(test.name)
    return _joined(
        [
            f"Compared with the baseline {comparison.baseline_run_id}",
            *(f"Warning: {warning}" for warning in wording.warnings(comparison) if not in_portal),
            *(line for test in comparison.tests for line in _comparison_lines(test)),
            *(f"Not compared, {wording.GAP[gap]}: {_names(names)}" for gap, names in gaps.items()),
            "",
            wording.comparison_totals(comparison),
            *([wording.suite_line(comparison.suite)] if comparison.suite else []),
            *(wording.portal_notes if in_portal else wording.advice)(comparison),
        ]
    )


def scene_text(test: SceneSummary) -> str:
    return _joined(_scene_lines(test, {}))


def _scene_lines(test: SceneSummary, common: dict[tuple[str, str], int]) -> Iterator[str]:
    told = test.production_failure not in ("none", "not_graded")
    production = f"; {wording.PRODUCTION[test.production_failure]}" if told else ""
    yield f"{MARKS[test.status]} {test.name}  {wording.outcome(test)}{production}"
    for word, causes in (("! invalid", test.faults), ("✗ crashed", test.crashes)):
        yield from _few(
            [
                f"    {word}, {wording.trial_numbers(why.trials)}: "
                + wording.cause(why.model_copy(update={"message": _quote(why.message, 2 * LONGEST_QUOTE)}))
                for why in causes
            ]
        )
    yield from (f"    ? cut short, {wording.trial_numbers(why.trials)}: {why.text}" for why in test.cut_short)
    for check in test.checks:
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
            for where in test.divergences
        ]
    )
    if test.valid:
        yield f"    {wording.tool_answers(test)}" + ("" if test.writes else "; no writes")
    if test.writes:
        yield f"    writes, in how many of {wording.counted(len(test.trials), 'trial')}:"
        writes = [
            f"      {write.trials}/{len(test.trials)}  {write.tool} {_clip(write.arguments)}"
            + wording.write_marks(write)
            for write in test.writes
        ]
        yield from _few(writes, MOST_WRITES)


def _comparison_lines(test: SceneComparison) -> Iterator[str]:
    if test.moves or wording.incomparable(test):
        yield f"{test.name}  {wording.chance(test) if test.moves else 'nothing comparable moved'}"
    for move in test.moves:
        yield f"    {wording.move_line(move)}"
        # On a line of its own, because programs read the one above.
        if test.decision == "changed" and move.could_be_chance and move.p_value is not None:
            yield f"      could be chance ({wording.p_value(move.p_value)})"
    yield from (f"    {note}" for note in wording.incomparable(test))


def _common_reasons(summary: ReplaySummary) -> dict[tuple[str, str], int]:
    """Why a check was not graded is said once, under the totals, when several tests share it."""
    counts = Counter(
        (check.name, why.text) for test in summary.tests for check in test.checks for why in check.not_graded
    )
    return {reason: count for reason, count in counts.items() if count > 1}


def _few(lines: Sequence[str], most: int = MOST_REMARKS) -> Sequence[str]:
    if len(lines) <= most + 1:
        return lines
    return [*lines[:most], f"      and {len(lines) - most} more, in --json and the HTML report"]


def _names(names: Sequence[str], most: int = 10) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def _clip(text: str, longest: int = LONGEST_QUOTE) -> str:
    """Keeps the end, where an error says what to do and similar arguments often differ."""
    return text if len(text) <= longest else f"{text[: longest * 2 // 3]}…{text[-(longest // 3) :]}"


def _quote(text: str, longest: int = LONGEST_QUOTE) -> str:
    return _clip(" ".join(text.split()), longest)


def _joined(lines: Iterable[str]) -> str:
    """Every line passes through here, so no recorded text can start one of its own."""
    return "\n".join(_CONTROLS.sub(lambda control: f"\\u{ord(control[0]):04x}", line) for line in lines)
