"""A call that must never, or always, happen."""

from evals.scoring.gates.definition import CALLS, WriteRule, counted
from evals.scoring.gates.evidence import Reading, SeenCall, Side
from evals.scoring.gates.findings import UNDECIDED, Finding, Outcome, Rows, absent_tests, reaches
from evals.scoring.gates.thresholds import STATE_A_COVERAGE
from evals.scoring.text import first_few
from evals.scoring.tool_calls.checks import CallPattern, ObservedCall


def check_write(condition: WriteRule, candidate: Side, coverage: float, crashes_tolerated: bool) -> Finding:
    every, never = Rows.of("candidate", candidate, CALLS), condition.must == "never"
    rows = Rows.of("candidate", candidate, CALLS, condition.tests)
    held = {id(each): (_never if never else _always)(condition, each) for each in rows.all}
    broke = rows.where(lambda each: held[id(each)] is False)
    kept = rows.where(lambda each: held[id(each)] and not each.missing)
    unknown = rows.without(broke).without(kept)
    # Coverage is for runs that show nothing against the agent. These may have shown it.
    unreadable = unknown.where(lambda each: held[id(each)] is None)
    crashed = unknown.where(lambda each: each.crashed)
    total, named = counted(len(rows), "run"), [test for each in condition.allow for test in each.tests]
    outcome: Outcome = UNDECIDED
    if broke:
        where = f", in {first_few(sorted(broke.cases), 3)}" if candidate.has_cases else ""
        verb = "called it" if never else "did not call it"
        outcome, explanation = "fail", f"{len(broke):,} of {total} {verb}{where}."
    elif not rows and not condition.tests:
        explanation = "The candidate has no runs."
    elif absent := absent_tests([*condition.tests, *named], every, candidate):
        explanation = absent
    elif unreadable:
        explanation = f"{len(unreadable):,} of {total} may have broken it. {_why_unreadable(unreadable)}"
    elif crashed and not crashes_tolerated:
        explanation = (
            f"{len(crashed):,} of {total} crashed, and only a tolerate_crashes condition allows that."
        )
    elif unseen := candidate.unseen.get(condition.key):
        explanation = unseen
    elif not kept or absent_tests(condition.tests, kept):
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
    return Finding(outcome=outcome, explanation=explanation, figures=figures)


def _as_call(call: SeenCall) -> ObservedCall:
    return ObservedCall(call.tool, call.arguments, 1, False)


def _never(condition: WriteRule, reading: Reading) -> bool | None:
    """Asking is enough to break it, even if the call was refused or the trial later became invalid."""
    allowed = [
        CallPattern(tool=condition.tool, arguments=each.arguments)
        for each in condition.allow
        if not each.tests or reading.case in each.tests
    ]
    held: bool | None = None if reading.calls_lost else True
    for call in map(_as_call, reading.calls):
        # A prohibition matches loosely and its exception exactly, so that doubt never lets a call through.
        caught, excused = condition.pattern.catches(call), {each.fits(call) for each in allowed}
        if caught is False or True in excused:
            continue
        if caught and None not in excused:
            return False
        held = None
    return held


def _always(condition: WriteRule, reading: Reading) -> bool | None:
    fits = {condition.pattern.fits(_as_call(call)) for call in reading.calls if not call.failed}
    if True in fits:
        return True
    if None in fits or reading.calls_lost or reading.erased:
        return None
    # A run that was stopped through no fault of the agent's might yet have made the call.
    return bool(reading.missing) and not reading.crashed


def _why_unreadable(rows: Rows) -> str:
    if any(each.erased for each in rows.all):
        return (
            "What they called was erased, which no coverage excuses. "
            "Replay the agent again, or give a window that holds no erased run."
        )
    if why := next((each.missing for each in rows.all if each.calls_lost), None):
        return why
    return "Their calls or arguments were not recorded whole, which no coverage excuses. Record them."
