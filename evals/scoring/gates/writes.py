"""A call that must never, or always, happen."""

from evals.scoring.gates.definition import CALLS, WriteRule, counted
from evals.scoring.gates.evidence import Reading, Side
from evals.scoring.gates.findings import UNDECIDED, Finding, Outcome, Rows, absent_tests, reaches
from evals.scoring.gates.near_misses import resembles
from evals.scoring.gates.thresholds import STATE_A_COVERAGE
from evals.scoring.trajectory.calls import Call, CallPattern
from evals.scoring.wording import clip, first_few


def check_write(condition: WriteRule, candidate: Side, coverage: float) -> Finding:
    rows, pattern = Rows.of("candidate", candidate, CALLS, condition.tests), condition.pattern
    kept_by = _never if condition.must == "never" else _always
    kept, broke, unknown = (
        rows.where(lambda each, wanted=wanted: kept_by(pattern, each) is wanted)  # type: ignore[misc]
        for wanted in (True, False, None)
    )
    # Apart from what is unknown, since no stated coverage may excuse these.
    near = unknown.where(lambda each: condition.must == "never" and _near_miss(pattern, each))
    unknown = unknown.where(lambda each: condition.must != "never" or not _near_miss(pattern, each))
    verb = "called it" if condition.must == "never" else "did not call it"
    outcome: Outcome = UNDECIDED
    if broke:
        where = f", in {first_few(sorted(broke.cases), 3)}" if candidate.has_cases else ""
        outcome, explanation = "fail", f"{len(broke):,} of {counted(len(rows), 'run')} {verb}{where}."
    elif near:
        seen = CallPattern(tool=pattern.tool, arguments=_near_miss(pattern, next(iter(near.all))) or {})
        explanation = (
            f"{len(near):,} of {counted(len(rows), 'run')} made nearly that call: {seen}. "
            "If the tool takes it for the same, fix the agent. If not, limit the condition to other tests."
        )
    elif doubt := absent_tests(condition.tests, rows) or _misspelt(condition, candidate):
        explanation = doubt
    elif not rows:
        explanation = "The candidate has no runs."
    elif not reaches(len(kept) / len(rows), coverage) or absent_tests(condition.tests, kept):
        reason = unknown.commonest_gap or " The call's arguments were not recorded."
        explanation = (
            f"{len(unknown):,} of {counted(len(rows), 'run')} cannot tell.{reason} {STATE_A_COVERAGE}"
        )
    else:
        quantity = "None" if condition.must == "never" else "Each"
        left_out = f" {len(unknown):,} that cannot tell are left out, as the gate's coverage allows."
        outcome, explanation = (
            "pass",
            f"{quantity} of {counted(len(kept), 'run')} called it.{left_out * bool(unknown)}",
        )
    figures = [
        *broke.figure_if_any("Broke the rule"),
        *near.figure_if_any("Made nearly that call"),
        kept.figure("Kept it", f"{len(kept):,} of {len(rows):,}"),
        *unknown.figure_if_any("Cannot tell"),
    ]
    return Finding(outcome=outcome, explanation=explanation, figures=figures)


def _fits(pattern: CallPattern, reading: Reading, count_failed: bool) -> set[bool | None]:
    calls = (call for call in reading.calls if count_failed or not call.failed)
    return {pattern.fits(Call(call.tool, call.arguments, 1, False)) for call in calls}


def _never(pattern: CallPattern, reading: Reading) -> bool | None:
    """Asking is enough to break it, even if the call was refused or the trial later became invalid."""
    fits = _fits(pattern, reading, count_failed=True)
    if True in fits:
        return False
    return None if None in fits or reading.missing or _near_miss(pattern, reading) else True


def _near_miss(pattern: CallPattern, reading: Reading) -> dict[str, object] | None:
    given = (call.arguments for call in reading.calls if call.tool == pattern.tool and call.arguments)
    alike = next((arguments for arguments in given if resembles(pattern.arguments, arguments)), None)
    return alike and {name: value for name, value in alike.items() if name in pattern.arguments}


def _always(pattern: CallPattern, reading: Reading) -> bool | None:
    if reading.missing and not reading.crashed:
        return None
    fits = _fits(pattern, reading, count_failed=False)
    return True if True in fits else None if None in fits else False


def _misspelt(condition: WriteRule, candidate: Side) -> str | None:
    """A name that matches nothing would keep a "never" for ever."""
    tool = clip(condition.tool)
    if condition.tool not in candidate.known_tools:
        return f"No run in this project called {tool}, and the suite does not declare it. Check its spelling."
    given = [
        call.arguments
        for reading in candidate.readings.get(CALLS, [])
        for call in reading.calls
        if call.tool == condition.tool and call.arguments is not None
    ]
    for name, wanted in condition.arguments.items():
        optional = name in candidate.known_tools[condition.tool] and not any(name in each for each in given)
        if given and not optional and not any(_has_shape({name: wanted}, arguments) for arguments in given):
            return f"No call of {tool} has an argument {clip(name)} of that type. Check its name and value."
    return None


def _has_shape(wanted: object, actual: object) -> bool:
    if isinstance(wanted, dict):
        return isinstance(actual, dict) and all(
            name in actual and _has_shape(value, actual[name]) for name, value in wanted.items()
        )
    return wanted is None or type(wanted) is type(actual) or {type(wanted), type(actual)} == {int, float}
