"""A metric against a fixed bar."""

from evals.scoring.gates.definition import VERDICT, Basis, Threshold, counted, is_corrected, percent
from evals.scoring.gates.estimates import Level, level_figures, level_of, mean_of, why_no_level
from evals.scoring.gates.evidence import Side
from evals.scoring.gates.findings import UNDECIDED, Finding, Outcome, Rows, absent_tests, reaches
from evals.scoring.verdict import PassRate, verdict_of
from portal.stats.intervals import wilson

STATE_A_COVERAGE = (
    "Fill the gaps, or state a lower coverage in a minimum condition. Crashes need tolerate_crashes instead, "
    "and erased runs a later `from`."
)


def against(low: float, high: float, bar: float) -> Outcome:
    """For a value that is only known to lie in that range."""
    return "pass" if reaches(low, bar) else UNDECIDED if reaches(high, bar) else "fail"


def check_threshold(condition: Threshold, candidate: Side, rows: Rows, coverage: float) -> Finding:
    level = level_of(rows)
    outcome, explanation = _judge(condition, candidate, rows, level, coverage)
    if outcome == "pass" and (absent := absent_tests(condition.tests, rows.scored)):
        outcome, explanation = UNDECIDED, absent
    if rows.metric == VERDICT and level:
        rate = PassRate.of(verdict_of(None if each.value is None else each.value == 1) for each in rows.all)
        passed = f"{rate.passed:,} of {counted(rate.verdicts, 'trial')} with a verdict passed"
        explanation = f"{passed}, and {rate.no_verdict:,} had none. {explanation}"
    return Finding(
        outcome=outcome,
        explanation=explanation,
        value=level.value if level else None,
        interval=level.interval if level else None,
        figures=level_figures(rows, level),
    )


def _judge(
    condition: Threshold, side: Side, rows: Rows, level: Level | None, coverage: float
) -> tuple[Outcome, str]:
    if lacking := why_no_level(side, rows, coverage):
        return UNDECIDED, lacking
    assert level
    bar, missing = condition.at_least, len(rows.unscored)
    if reaches(len(rows.scored) / len(rows), coverage):
        low, high = level.interval if condition.on == "bound" else (level.value, level.value)
        outcome = against(low, high, bar)
        measured = str(level) if condition.on == "bound" else percent(level.value)
        relation = {"pass": "reaches", "fail": "is below", UNDECIDED: "may be either side of"}[outcome]
        left_out = f" {missing:,} missing are left out, as the gate's coverage allows." if missing else ""
        return outcome, f"{measured} {relation} {percent(bar)}.{left_out}"
    gap = f"{missing:,} of {len(rows):,} scores are missing"
    if is_corrected(rows.metric):
        return UNDECIDED, f"{gap}.{rows.commonest_gap} {STATE_A_COVERAGE}"
    low, high = _extremes(rows, condition.on)
    outcome, between = against(low, high, bar), f"between {percent(low)} and {percent(high)}"
    if outcome == UNDECIDED:
        return outcome, f"{gap}, so it may be anywhere {between}.{rows.commonest_gap} {STATE_A_COVERAGE}"
    relation = "reaches" if outcome == "pass" else "is below"
    return outcome, f"{gap}. Whatever they are, it is {between}, which {relation} {percent(bar)}."


def _extremes(rows: Rows, on: Basis) -> tuple[float, float]:
    """The range that holds whatever the missing scores are."""
    worst, best = mean_of(rows, 0), mean_of(rows, 1)
    assert worst and best
    if on == "estimate":
        return worst.value, best.value
    # No filling of the gaps gives a wider interval than one that counts each case only once.
    cases = len(rows.cases)
    return wilson(worst.value * cases, cases).low, wilson(best.value * cases, cases).high
