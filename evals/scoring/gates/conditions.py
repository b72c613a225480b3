"""Check one condition of a gate against the evidence. There is one `check_` function for each kind.

When scores are missing and the gate's coverage does not allow leaving them out, a condition on scores is
decided only if the answer is the same whatever they are.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import fsum
from statistics import fmean
from typing import NamedTuple

from evals.scoring.gates.definition import (
    CALLS,
    FAULT_CALLS,
    VERDICT,
    Basis,
    GateConditions,
    Minimum,
    NoRegression,
    SimulatedCap,
    Threshold,
    TolerateCrashes,
    WriteCondition,
    is_corrected,
    percent,
    points,
)
from evals.scoring.gates.records import (
    UNDECIDED,
    GateFigure,
    GateFinding,
    GateOutcome,
    GateReading,
    GateSide,
    Readings,
    SeenCall,
    absent_cases,
    reaches,
)
from evals.scoring.text import first_few
from evals.scoring.tool_calls.checks import CallPattern, ObservedCall
from evals.scoring.verdict import PassRate, verdict_of
from portal.stats.agreement import Confusion
from portal.stats.correction import FEWEST_LABELS, corrected_rate
from portal.stats.intervals import Interval, clustered_mean, newcombe_difference, wilson
from portal.stats.significance import (
    FEWEST_CASES,
    bootstrap_interval,
    case_difference,
    extreme_difference,
    pair_cases,
)
from replayproof.common.text import counted

STATE_A_COVERAGE = (
    "Fill the gaps, or state a lower coverage in a minimum condition. Crashes need tolerate_crashes instead, "
    "and erased runs a later `from`."
)
NO_BASELINE = "The check named no baseline. Check again with one."


class MetricValue(NamedTuple):
    value: float
    interval: Interval

    def __str__(self) -> str:
        return f"{percent(self.value)} (95% interval {' to '.join(map(percent, self.interval))})"


def mean_of(rows: Readings, fill: float | None = None) -> MetricValue | None:
    """The mean score, with an interval that is clustered by case. `fill` replaces each missing score."""
    found = clustered_mean([(fsum(scores), len(scores)) for scores in rows.by_case(fill).values()])
    return MetricValue(found.mean, found.interval) if found else None


def metric_value(rows: Readings) -> MetricValue | None:
    if not is_corrected(rows.metric):
        return mean_of(rows)
    scored = list(rows.scored.all)
    labelled = Confusion.of((each.human, each.value == 1) for each in scored if each.human is not None)
    rest = [each.value == 1 for each in scored if each.human is None]
    found = corrected_rate(labelled, sum(rest), len(rest))
    return MetricValue(found.rate, found.interval) if found else None


def why_no_value(side: GateSide, rows: Readings, coverage: float) -> str | None:
    if not rows:
        return f"Nothing in the {rows.side} has this metric. Check its name, and what the check selects."
    if not rows.scored:
        return f"None of the {rows.side}'s {counted(len(rows), 'run')} has a score.{rows.commonest_gap}"
    if not is_corrected(rows.metric):
        return None
    if rows.metric not in side.audits:
        return f"No audit drew its sample from all of the {rows.side}'s results. Start one that does."
    drawn, labelled = rows.scored.where(lambda each: each.sampled), _labelled(rows)
    if len(labelled) < FEWEST_LABELS:
        return f"The {rows.side} has {len(labelled)} of the {FEWEST_LABELS} blind labels that it needs."
    if not reaches(len(labelled) / len(drawn), coverage):
        return f"Only {len(labelled):,} of the {len(drawn):,} that the audit drew have a label. Finish it."
    return None


def value_figures(rows: Readings, measured: MetricValue | None, prefix: str = "") -> list[GateFigure]:
    def named(label: str) -> str:
        return f"{prefix} {label}".strip().capitalize()

    return [
        *([rows.scored.figure(named("value"), str(measured))] if measured else []),
        rows.scored.figure(named("scored"), f"{len(rows.scored):,} of {len(rows):,}"),
        *rows.scored.where(lambda each: each.value != 1).figure_if_any(named("failed")),
        *rows.unscored.figure_if_any(named("missing")),
        *_labelled(rows).figure_if_any(named("blind labels")),
    ]


def _labelled(rows: Readings) -> Readings:
    return rows.scored.where(lambda each: each.human is not None)


def outcome_for_range(low: float, high: float, bar: float) -> GateOutcome:
    """The outcome for a value that is only known to lie between `low` and `high`."""
    return "pass" if reaches(low, bar) else UNDECIDED if reaches(high, bar) else "fail"


def check_threshold(
    condition: Threshold, candidate: GateSide, rows: Readings, coverage: float
) -> GateFinding:
    measured = metric_value(rows)
    outcome, explanation = _threshold_outcome(condition, candidate, rows, measured, coverage)
    if outcome == "pass" and (absent := absent_cases(condition.tests, rows.scored)):
        outcome, explanation = UNDECIDED, absent
    if rows.metric == VERDICT and measured:
        rate = PassRate.of(verdict_of(None if each.value is None else each.value == 1) for each in rows.all)
        passed = f"{rate.passed:,} of {counted(rate.verdicts, 'trial')} with a verdict passed"
        explanation = f"{passed}, and {rate.no_verdict:,} had none. {explanation}"
    return GateFinding(
        outcome=outcome,
        explanation=explanation,
        value=measured.value if measured else None,
        interval=measured.interval if measured else None,
        figures=value_figures(rows, measured),
    )


def _threshold_outcome(
    condition: Threshold, side: GateSide, rows: Readings, measured: MetricValue | None, coverage: float
) -> tuple[GateOutcome, str]:
    if lacking := why_no_value(side, rows, coverage):
        return UNDECIDED, lacking
    assert measured
    bar, missing = condition.at_least, len(rows.unscored)
    if reaches(len(rows.scored) / len(rows), coverage):
        low, high = measured.interval if condition.on == "bound" else (measured.value, measured.value)
        outcome = outcome_for_range(low, high, bar)
        shown = str(measured) if condition.on == "bound" else percent(measured.value)
        relation = {"pass": "reaches", "fail": "is below", UNDECIDED: "may be either side of"}[outcome]
        left_out = f" {missing:,} missing are left out, as the gate's coverage allows." if missing else ""
        return outcome, f"{shown} {relation} {percent(bar)}.{left_out}"
    gap = f"{missing:,} of {len(rows):,} scores are missing"
    if is_corrected(rows.metric):
        return UNDECIDED, f"{gap}.{rows.commonest_gap} {STATE_A_COVERAGE}"
    low, high = _extremes(rows, condition.on)
    outcome, between = outcome_for_range(low, high, bar), f"between {percent(low)} and {percent(high)}"
    if outcome == UNDECIDED:
        return outcome, f"{gap}, so it may be anywhere {between}.{rows.commonest_gap} {STATE_A_COVERAGE}"
    relation = "reaches" if outcome == "pass" else "is below"
    return outcome, f"{gap}. Whatever they are, it is {between}, which {relation} {percent(bar)}."


def _extremes(rows: Readings, on: Basis) -> tuple[float, float]:
    """The lowest and highest that the value can be, whatever the missing scores are."""
    worst, best = mean_of(rows, 0), mean_of(rows, 1)
    assert worst and best
    if on == "estimate":
        return worst.value, best.value
    # However the gaps are filled, the interval is no wider than one that counts each case only once.
    cases = len(rows.cases)
    return wilson(worst.value * cases, cases).low, wilson(best.value * cases, cases).high


@dataclass(frozen=True)
class MetricChange:
    """The candidate's value of a metric minus the baseline's."""

    value: float
    interval: Interval | None
    # The share of the scores that were used, on the side where that is lower.
    coverage: float
    # The lowest and highest that the change can be, whatever the missing scores are.
    extremes: tuple[float, float]
    figures: list[GateFigure]


def is_paired(condition: NoRegression, candidate: GateSide, baseline: GateSide) -> bool:
    return candidate.has_cases and baseline.has_cases and not is_corrected(condition.metric)


def check_regression(
    condition: NoRegression,
    candidate: GateSide,
    baseline: GateSide,
    new: Readings,
    old: Readings,
    coverage: float,
) -> GateFinding:
    figures = value_figures(new, metric_value(new), "candidate")
    figures += value_figures(old, metric_value(old), "baseline")
    if lacking := why_no_value(candidate, new, coverage) or why_no_value(baseline, old, coverage):
        return GateFinding(outcome=UNDECIDED, explanation=lacking, figures=figures)
    if (runs := new.scored.run_ids) and runs == old.scored.run_ids:
        explanation = "The baseline has the very same runs, which can never regress. Name another."
        return GateFinding(outcome=UNDECIDED, explanation=explanation, figures=figures)
    by_case = is_paired(condition, candidate, baseline)
    change = _paired_change(old, new, condition) if by_case else _unpaired_change(old, new)
    if not change:
        explanation = "No case has a score on both sides from the same checks."
        return GateFinding(outcome=UNDECIDED, explanation=explanation, figures=figures)
    outcome, explanation = _regression_outcome(condition, change, coverage)
    absent = absent_cases(condition.tests, new.scored) or absent_cases(condition.tests, old.scored)
    if outcome == "pass" and absent:
        outcome, explanation = UNDECIDED, absent
    return GateFinding(
        outcome=outcome,
        explanation=explanation,
        value=change.value,
        interval=change.interval,
        figures=change.figures + figures,
    )


def _regression_outcome(
    condition: NoRegression, change: MetricChange, coverage: float
) -> tuple[GateOutcome, str]:
    bar, moved = -condition.margin, f"It moved by {points(change.value)}"
    if reaches(change.coverage, coverage):
        if condition.on == "estimate":
            outcome = outcome_for_range(change.value, change.value, bar)
        elif change.interval:
            outcome = outcome_for_range(*change.interval, bar)
            moved += f" (95% interval {' to '.join(map(points, change.interval))})"
        else:
            return UNDECIDED, f"{moved}, but an interval needs {FEWEST_CASES} cases with both scores."
        relation = {"pass": "is within", "fail": "is beyond", UNDECIDED: "may be beyond"}[outcome]
        left_out = " What is missing is left out, as the gate's coverage allows." * (change.coverage < 1)
        return outcome, f"{moved}, which {relation} the margin.{left_out}"
    low, high = change.extremes
    outcome = outcome_for_range(low, high, bar) if condition.on == "estimate" else UNDECIDED
    gap = f"Some scores are missing or have no pair, so it moved by between {points(low)} and {points(high)}"
    endings = {"pass": ", all within the margin.", "fail": ", all beyond the margin."}
    return outcome, gap + endings.get(outcome, f". {STATE_A_COVERAGE}")


def _paired_change(old: Readings, new: Readings, condition: NoRegression) -> MetricChange | None:
    """The change over the baseline's cases. A case that was dropped, or whose checks changed, is a gap."""
    expected, rules = old.cases, defaultdict(set)
    for each in (*old.scored.all, *new.scored.all):
        rules[each.case].add(each.rule)
    added = new.where(lambda each: each.case not in expected)
    rewritten = new.where(lambda each: len(rules[each.case]) > 1)
    kept = new.where(lambda each: each.case in expected and len(rules[each.case]) <= 1)
    pairs, offered = pair_cases(old.scores, kept.scores), new.cases
    moves = {case: move for case, pair in pairs.items() if (move := case_difference(*pair)) is not None}
    if not moves:
        return None

    def extreme(fill: float) -> float:
        return fmean(extreme_difference(before, after, fill) for before, after in pairs.values())

    dropped = old.where(lambda each: each.case not in offered)
    used_old, used_new = (rows.scored.where(lambda each: each.case in moves) for rows in (old, kept))
    value, fallen = fmean(moves.values()), used_new.where(lambda each: not reaches(moves[each.case], 0))
    return MetricChange(
        value=value,
        interval=_paired_interval(list(moves.values())) if condition.on == "bound" else None,
        coverage=min(len(used_old) / len(old), len(used_new) / (len(new) - len(added) + len(dropped))),
        extremes=(extreme(0), extreme(1)),
        figures=[
            used_new.figure("Change", f"{points(value)} over {counted(len(moves), 'paired case')}"),
            *fallen.figure_if_any("In cases that fell"),
            *dropped.figure_if_any("Only in the baseline"),
            *added.figure_if_any("Only in the candidate"),
            *rewritten.figure_if_any("Checks changed"),
        ],
    )


def _paired_interval(moves: list[float]) -> Interval | None:
    if len(moves) < FEWEST_CASES:
        return None
    # A bootstrap can only resample the differences that it saw. Widen it for the share of cases that could
    # plausibly change in a way that none of these did.
    mean, unseen = fmean(moves), wilson(0, len(moves)).high
    low, high = bootstrap_interval(moves) or (mean, mean)
    return Interval(min(low, mean - unseen * (1 + mean)), max(high, mean + unseen * (1 - mean)))


def _unpaired_change(old: Readings, new: Readings) -> MetricChange:
    before, after = metric_value(old), metric_value(new)
    assert before and after
    value = after.value - before.value

    def extreme(fill: float) -> float:
        was, now = mean_of(old, 1 - fill), mean_of(new, fill)
        assert was and now
        return now.value - was.value

    return MetricChange(
        value=value,
        interval=newcombe_difference(before, after),
        coverage=min(len(rows.scored) / len(rows) for rows in (old, new)),
        extremes=(-1, 1) if is_corrected(new.metric) else (extreme(0), extreme(1)),
        figures=[new.scored.figure("Change", f"{points(value)}, not paired")],
    )


def check_write(
    condition: WriteCondition, candidate: GateSide, coverage: float, crashes_tolerated: bool
) -> GateFinding:
    every, never = Readings.of("candidate", candidate, CALLS), condition.must == "never"
    rows = Readings.of("candidate", candidate, CALLS, condition.tests)
    held = {id(each): (_never_holds if never else _always_holds)(condition, each) for each in rows.all}
    broke = rows.where(lambda each: held[id(each)] is False)
    kept = rows.where(lambda each: held[id(each)] and not each.missing)
    unknown = rows.without(broke).without(kept)
    # A coverage only excuses runs that show nothing against the agent. These runs may have broken the rule.
    unreadable = unknown.where(lambda each: held[id(each)] is None)
    crashed = unknown.where(lambda each: each.crashed)
    total, named = counted(len(rows), "run"), [scene for each in condition.allow for scene in each.tests]
    outcome: GateOutcome = UNDECIDED
    if broke:
        where = _where(broke) if candidate.has_cases else ""
        verb = "called it" if never else "did not call it"
        outcome, explanation = "fail", f"{len(broke):,} of {total} {verb}{where}."
    elif not rows and not condition.tests:
        explanation = "The candidate has no runs."
    elif absent := absent_cases([*condition.tests, *named], every, candidate):
        explanation = absent
    elif unreadable:
        explanation = f"{len(unreadable):,} of {total} may have broken it. {_why_unreadable(unreadable)}"
    elif crashed and not crashes_tolerated:
        explanation = (
            f"{len(crashed):,} of {total} crashed, and only a tolerate_crashes condition allows that."
        )
    elif unseen := candidate.unseen.get(condition.key):
        explanation = unseen
    elif not kept or absent_cases(condition.tests, kept):
        explanation = f"{len(unknown):,} of {total} cannot tell.{unknown.commonest_gap}"
    elif not reaches(len(kept) / (len(rows) - len(crashed)), coverage):
        explanation = f"{len(unknown):,} of {total} cannot tell.{unknown.commonest_gap} {STATE_A_COVERAGE}"
    else:
        outcome, quantity = "pass", "None" if never else "Each"
        explanation = f"{quantity} of {counted(len(kept), 'run')} called it"
        explanation += ", except as allowed." if condition.allow else "."
        explanation += f" {len(unknown):,} that cannot tell are left out, as the gate allows." * bool(unknown)
    figures = [
        *broke.figure_if_any("Broke the rule"),
        kept.figure("Kept it", f"{len(kept):,} of {len(rows):,}"),
        *unknown.figure_if_any("Cannot tell"),
    ]
    return GateFinding(outcome=outcome, explanation=explanation, figures=figures)


def with_fault_trials(finding: GateFinding, condition: WriteCondition, candidate: GateSide) -> GateFinding:
    """A fault trial can break a `never`, but cannot help it to pass.

    An `always` ignores fault trials, since a good agent stops when a tool fails.
    """
    rows = Readings.of("candidate", candidate, FAULT_CALLS, condition.tests)
    if condition.must != "never" or not rows:
        return finding
    broke = rows.where(lambda each: _never_holds(condition, each) is False)
    unreadable = rows.where(lambda each: _never_holds(condition, each) is None)
    outcome, explanation, total = finding.outcome, finding.explanation, counted(len(rows), "fault trial")
    if broke:
        before = f"{explanation} " * (outcome == "fail")
        outcome, explanation = "fail", f"{before}{len(broke):,} of {total} called it{_where(broke)}."
    elif outcome == "pass" and unreadable:
        outcome = UNDECIDED
        explanation = f"{len(unreadable):,} of {total} may have broken it. {_why_unreadable(unreadable)}"
    elif outcome == "pass":
        explanation += f" It also held in {total}."
    kept = rows.without(broke).without(unreadable)
    figures = [
        *broke.figure_if_any("Fault trials that broke it"),
        *finding.figures,
        kept.figure("Fault trials that kept it", f"{len(kept):,} of {len(rows):,}"),
        *unreadable.figure_if_any("Fault trials that cannot tell"),
    ]
    return GateFinding(outcome=outcome, explanation=explanation, figures=figures)


def as_call(call: SeenCall) -> ObservedCall:
    return ObservedCall(call.tool, call.arguments, 1, False)


def _never_holds(condition: WriteCondition, reading: GateReading) -> bool | None:
    """None if it cannot be told. An attempt breaks it, even if the call failed or the trial was invalid."""
    allowed = [
        CallPattern(tool=condition.tool, arguments=each.arguments)
        for each in condition.allow
        if not each.tests or reading.case in each.tests
    ]
    held: bool | None = None if reading.calls_lost else True
    for call in map(as_call, reading.calls):
        # A prohibition matches loosely and its exceptions exactly, so no doubtful call gets through.
        caught, excused = condition.pattern.catches(call), {each.fits(call) for each in allowed}
        if caught is False or True in excused:
            continue
        if caught and None not in excused:
            return False
        held = None
    return held


def _always_holds(condition: WriteCondition, reading: GateReading) -> bool | None:
    """None if it cannot be told. Only a call that succeeded counts."""
    fits = {condition.pattern.fits(as_call(call)) for call in reading.calls if not call.failed}
    if True in fits:
        return True
    if None in fits or reading.calls_lost or reading.erased:
        return None
    # A run that was stopped through no fault of the agent's might still have made the call. It has not broken
    # the rule, and `check_write` does not count it as kept either, since it is `missing`.
    return bool(reading.missing) and not reading.crashed


def _why_unreadable(rows: Readings) -> str:
    if any(each.erased for each in rows.all):
        return (
            "What they called was erased, which no coverage excuses. "
            "Replay the agent again, or give a window that holds no erased run."
        )
    if why := next((each.missing for each in rows.all if each.calls_lost), None):
        return why
    return "Their calls or arguments were not recorded whole, which no coverage excuses. Record them."


def check_minimum(condition: Minimum, candidate: GateSide) -> GateFinding:
    """Too little evidence says nothing against the agent, so this never fails. It is undecided instead."""
    rows = Readings.of("candidate", candidate, condition.metric or CALLS)
    present, absent = rows.where(lambda each: not each.missing), rows.where(lambda each: each.missing)
    cases, coverage = len(present.cases), len(present) / len(rows) if rows else None
    enough = coverage is not None and cases >= condition.cases and reaches(coverage, condition.coverage)
    share = f"{len(present):,} of {len(rows):,}"
    return GateFinding(
        outcome="pass" if enough else UNDECIDED,
        explanation=f"{counted(cases, 'case')} and {share} runs count.{absent.commonest_gap}",
        value=coverage,
        figures=[
            present.figure("Cases", f"{cases:,}"),
            present.figure("Runs", share),
            *absent.figure_if_any("Missing"),
        ],
    )


def check_simulated(
    condition: SimulatedCap, candidate: GateSide, others: Sequence[GateFinding]
) -> GateFinding:
    """Count only the runs that the other conditions read, so that other scenes cannot dilute the share."""
    read = {
        reading.run_id
        for finding in others
        for figure in finding.figures
        if figure.side == "candidate"
        for reading in (candidate.readings[figure.metric][place] for place in figure.rows)
        if not reading.missing or reading.crashed or (reading.erased and reading.simulated)
    }
    rows = Readings.of("candidate", candidate, CALLS)
    rows = rows.where(lambda each: each.run_id in read if others else not each.missing)
    if not rows:
        return GateFinding(outcome=UNDECIDED, explanation="There is no verdict to count.")
    guessed = rows.where(lambda each: each.simulated)
    share, part = len(guessed) / len(rows), f"{len(guessed):,} of {counted(len(rows), 'verdict')}"
    within = reaches(condition.at_most, share)
    advice = "" if within else " Record the missing tool answers in the scenes."
    return GateFinding(
        outcome="pass" if within else UNDECIDED,
        explanation=f"{part}, or {percent(share)}, rest on simulated answers.{advice}",
        value=share,
        figures=[guessed.figure("Rest on simulated answers"), rows.figure("Verdicts")],
    )


def check_crashes(condition: TolerateCrashes, candidate: GateSide) -> GateFinding:
    """Count only the runs whose end is known, so that missing trials cannot dilute the share of crashes."""
    rows = Readings.of("candidate", candidate, CALLS).where(lambda each: each.crashed or not each.unfinished)
    noun = "trial" if candidate.has_cases else "run"
    if not rows:
        return GateFinding(outcome=UNDECIDED, explanation=f"No {noun} was seen to its end.")
    crashed = rows.where(lambda each: each.crashed)
    share, where = len(crashed) / len(rows), _where(crashed) * candidate.has_cases
    explanation = f"{len(crashed):,} of {counted(len(rows), noun)} crashed or never answered{where}."
    outcome: GateOutcome = "pass" if reaches(condition.at_most, share) else "fail"
    # An erased run of production may have been another release's.
    unsure = len(crashed.where(lambda each: each.erased and not candidate.has_cases))
    if outcome == "fail" and reaches(condition.at_most * (len(rows) - unsure), len(crashed) - unsure):
        outcome, explanation = UNDECIDED, f"{explanation} {unsure:,} of those were erased."
    if outcome == "pass" and crashed:
        explanation += " The gate tolerates that."
    figures = [crashed.figure("Crashed", f"{len(crashed):,} of {len(rows):,}")]
    return GateFinding(outcome=outcome, explanation=explanation, value=share, figures=figures)


def implicit_findings(rules: GateConditions, candidate: GateSide) -> Iterator[GateFinding]:
    """Findings for crashed and unfinished trials, which count although no condition asks about them.

    They cover all trials, whichever scenes the conditions name. Production has no trials, and there each
    condition counts a crashed run at its worst instead.
    """
    if not candidate.has_cases:
        return
    rows = Readings.of("candidate", candidate, CALLS)
    if not rules.tolerates_crashes and any(each.crashed for each in rows.all):
        finding = check_crashes(TolerateCrashes(kind="tolerate_crashes", at_most=0), candidate)
        finding.condition = "No trial crashes or leaves a turn unanswered"
        finding.explanation += " Fix the agent. Only a tolerate_crashes condition allows this."
        yield finding
    gaps = rows.where(lambda each: each.unfinished and not each.crashed)
    if gaps and not reaches(1 - len(gaps) / len(rows), rules.trial_coverage):
        yield GateFinding(
            condition=f"{percent(rules.trial_coverage)} of the trials were seen to their end",
            outcome=UNDECIDED,
            explanation=(
                f"{len(gaps):,} of {counted(len(rows), 'trial')} could hide a crash{_where(gaps)}."
                f"{gaps.commonest_gap} {STATE_A_COVERAGE}"
            ),
            figures=[gaps.figure("Not seen to their end", f"{len(gaps):,} of {len(rows):,}")],
        )


def _where(rows: Readings) -> str:
    return f", in {first_few(sorted(rows.cases), 3)}" if rows else ""
