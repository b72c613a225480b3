"""A metric against the baseline's: case by case where both sides have cases."""

from collections import defaultdict
from dataclasses import dataclass
from math import hypot
from statistics import fmean

from evals.scoring.gates.definition import NoRegression, counted, is_corrected, points
from evals.scoring.gates.estimates import level_figures, level_of, mean_of, why_no_level
from evals.scoring.gates.evidence import Side
from evals.scoring.gates.findings import UNDECIDED, Figure, Finding, Outcome, Rows, absent_tests, reaches
from evals.scoring.gates.thresholds import STATE_A_COVERAGE, against
from portal.stats.intervals import Interval, wilson
from portal.stats.significance import FEWEST_CASES, bootstrap_interval

NO_BASELINE = "The check named no baseline. Check again with one."


@dataclass(frozen=True)
class Change:
    """Candidate minus baseline."""

    value: float
    interval: Interval | None
    # The share of scores that it rests on, on the side where that is lower.
    coverage: float
    # Its range over all that the missing scores could be.
    extremes: tuple[float, float]
    figures: list[Figure]


def is_paired(condition: NoRegression, candidate: Side, baseline: Side) -> bool:
    return candidate.has_cases and baseline.has_cases and not is_corrected(condition.metric)


def check_regression(
    condition: NoRegression, candidate: Side, baseline: Side, new: Rows, old: Rows, coverage: float
) -> Finding:
    figures = level_figures(new, level_of(new), "candidate") + level_figures(old, level_of(old), "baseline")
    if lacking := why_no_level(candidate, new, coverage) or why_no_level(baseline, old, coverage):
        return Finding(outcome=UNDECIDED, explanation=lacking, figures=figures)
    if (runs := new.scored.run_ids) and runs == old.scored.run_ids:
        explanation = "The baseline has the very same runs, which can never regress. Name another."
        return Finding(outcome=UNDECIDED, explanation=explanation, figures=figures)
    by_case = is_paired(condition, candidate, baseline)
    change = _paired(old, new, condition) if by_case else _unpaired(old, new)
    if not change:
        explanation = "No case has a score on both sides from the same checks."
        return Finding(outcome=UNDECIDED, explanation=explanation, figures=figures)
    outcome, explanation = _judge(condition, change, coverage)
    absent = absent_tests(condition.tests, new.scored) or absent_tests(condition.tests, old.scored)
    if outcome == "pass" and absent:
        outcome, explanation = UNDECIDED, absent
    return Finding(
        outcome=outcome,
        explanation=explanation,
        value=change.value,
        interval=change.interval,
        figures=change.figures + figures,
    )


def _judge(condition: NoRegression, change: Change, coverage: float) -> tuple[Outcome, str]:
    bar, moved = -condition.margin, f"It moved by {points(change.value)}"
    if reaches(change.coverage, coverage):
        if condition.on == "estimate":
            outcome = against(change.value, change.value, bar)
        elif change.interval:
            outcome = against(*change.interval, bar)
            moved += f" (95% interval {' to '.join(map(points, change.interval))})"
        else:
            return UNDECIDED, f"{moved}, but an interval needs {FEWEST_CASES} cases with both scores."
        relation = {"pass": "is within", "fail": "is beyond", UNDECIDED: "may be beyond"}[outcome]
        left_out = " What is missing is left out, as the gate's coverage allows." * (change.coverage < 1)
        return outcome, f"{moved}, which {relation} the margin.{left_out}"
    low, high = change.extremes
    outcome = against(low, high, bar) if condition.on == "estimate" else UNDECIDED
    gap = f"Some scores are missing or have no pair, so it moved by between {points(low)} and {points(high)}"
    endings = {"pass": ", all within the margin.", "fail": ", all beyond the margin."}
    return outcome, gap + endings.get(outcome, f". {STATE_A_COVERAGE}")


def _paired(old: Rows, new: Rows, condition: NoRegression) -> Change | None:
    """Over the baseline's cases: dropping a case, or rewriting its checks, leaves a gap."""
    expected, rules = old.cases, defaultdict(set)
    for each in (*old.scored.all, *new.scored.all):
        rules[each.case].add(each.rule)
    added = new.where(lambda each: each.case not in expected)
    rewritten = new.where(lambda each: len(rules[each.case]) > 1)
    kept = new.where(lambda each: each.case in expected and len(rules[each.case]) <= 1)
    before, after, offered = old.by_case(), kept.by_case(), new.cases
    moves = {case: fmean(after[case]) - fmean(before[case]) for case in before if case in after}
    if not moves:
        return None

    def extreme(fill: float) -> float:
        was, now = old.by_case(1 - fill), kept.by_case(fill)
        return fmean(fmean(now.get(case, [fill])) - fmean(was[case]) for case in was)

    dropped = old.where(lambda each: each.case not in offered)
    used_old, used_new = (rows.scored.where(lambda each: each.case in moves) for rows in (old, kept))
    value = fmean(moves.values())
    return Change(
        value=value,
        interval=_paired_interval(list(moves.values())) if condition.on == "bound" else None,
        coverage=min(len(used_old) / len(old), len(used_new) / (len(new) - len(added) + len(dropped))),
        extremes=(extreme(0), extreme(1)),
        figures=[
            used_new.figure("Change", f"{points(value)} over {counted(len(moves), 'paired case')}"),
            *used_new.where(lambda each: not reaches(moves[each.case], 0)).figure_if_any(
                "In cases that fell"
            ),
            *dropped.figure_if_any("Only in the baseline"),
            *added.figure_if_any("Only in the candidate"),
            *rewritten.figure_if_any("Checks changed"),
        ],
    )


def _paired_interval(moves: list[float]) -> Interval | None:
    if len(moves) < FEWEST_CASES:
        return None
    # A bootstrap knows only the moves that it saw. This share of cases could move in a way that none did.
    mean, unseen = fmean(moves), wilson(0, len(moves)).high
    low, high = bootstrap_interval(moves) or (mean, mean)
    return Interval(min(low, mean - unseen * (1 + mean)), max(high, mean + unseen * (1 - mean)))


def _unpaired(old: Rows, new: Rows) -> Change:
    before, after = level_of(old), level_of(new)
    assert before and after
    value = after.value - before.value

    def extreme(fill: float) -> float:
        was, now = mean_of(old, 1 - fill), mean_of(new, fill)
        assert was and now
        return now.value - was.value

    # Newcombe's difference, from each side's own interval.
    below = hypot(after.value - after.interval.low, before.interval.high - before.value)
    above = hypot(after.interval.high - after.value, before.value - before.interval.low)
    return Change(
        value=value,
        interval=Interval(value - below, value + above),
        coverage=min(len(rows.scored) / len(rows) for rows in (old, new)),
        extremes=(-1, 1) if is_corrected(new.metric) else (extreme(0), extreme(1)),
        figures=[new.scored.figure("Change", f"{points(value)}, not paired")],
    )
