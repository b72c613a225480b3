"""The rules that decisions in format 1 were made under, kept only so that those files still verify.

Unlike today's, they ignore crashes and unfinished trials, try no worst case, and match a forbidden call
exactly. The arithmetic of the other conditions is shared.
"""

import unicodedata

from evals.scoring.gates.conditions import NO_BASELINE, as_call, check_regression, check_threshold
from evals.scoring.gates.decision import AgentCondition, conclude, findings_of
from evals.scoring.gates.definition import CALLS, GateConditions, Threshold, WriteCondition
from evals.scoring.gates.records import (
    UNDECIDED,
    Decision,
    GateEvidence,
    GateFinding,
    GateOutcome,
    GateReading,
    GateSide,
    Readings,
    absent_cases,
    reaches,
)
from evals.scoring.text import as_text

NOTICE = (
    "This decision was made under the rules of format 1, which could pass an agent that crashed, a misspelt "
    "prohibition or a window with erased runs. Check the gate again for a decision under today's rules."
)


def decide(rules: GateConditions, evidence: GateEvidence) -> Decision:
    return conclude(rules, evidence, findings_of(rules, evidence, _check_agent_condition))


def _check_agent_condition(
    condition: AgentCondition, rules: GateConditions, evidence: GateEvidence
) -> GateFinding:
    candidate, baseline = evidence.candidate, evidence.baseline
    if isinstance(condition, WriteCondition):
        return _check_write(condition, candidate, rules.coverage(None))
    new = Readings.of("candidate", candidate, condition.metric, condition.tests)
    coverage = rules.coverage(condition.metric)
    if isinstance(condition, Threshold):
        return check_threshold(condition, candidate, new, coverage)
    if not baseline:
        return GateFinding(outcome=UNDECIDED, explanation=NO_BASELINE)
    old = Readings.of("baseline", baseline, condition.metric, condition.tests)
    return check_regression(condition, candidate, baseline, new, old, coverage)


def _check_write(condition: WriteCondition, candidate: GateSide, coverage: float) -> GateFinding:
    rows = Readings.of("candidate", candidate, CALLS, condition.tests)
    kept, broke, near, unknown = (
        rows.where(lambda each, wanted=wanted: _write_status(condition, each) == wanted)  # type: ignore[misc]
        for wanted in ("kept", "broke", "near", "unknown")
    )
    doubt = near or absent_cases(condition.tests, kept) or _misspelt(condition, candidate)
    enough = rows and not doubt and reaches(len(kept) / len(rows), coverage)
    outcome: GateOutcome = "fail" if broke else "pass" if enough else UNDECIDED
    figures = [
        *broke.figure_if_any("Broke the rule"),
        *near.figure_if_any("Made nearly that call"),
        kept.figure("Kept it"),
        *unknown.figure_if_any("Cannot tell"),
    ]
    counts = ", ".join(f"{each.label.lower()}: {each.text}" for each in figures)
    unknown_name = " It names a scene, tool or argument that was not seen." * bool(doubt and not near)
    explanation = f"Runs that {counts}.{unknown_name * (outcome == UNDECIDED)}"
    return GateFinding(outcome=outcome, explanation=explanation, figures=figures)


def _write_status(condition: WriteCondition, reading: GateReading) -> str:
    """One of "kept", "broke", "near" (it made almost that call) and "unknown"."""
    never = condition.must == "never"
    calls = [call for call in reading.calls if call.tool == condition.tool and (never or not call.failed)]
    fits = {condition.pattern.fits(as_call(call)) for call in calls}
    if not never and reading.missing and not reading.crashed:
        return "unknown"
    if True in fits:
        return "broke" if never else "kept"
    if not never:
        return "unknown" if None in fits else "broke"
    if any(call.arguments and _resembles(condition.arguments, call.arguments) for call in calls):
        return "near"
    return "unknown" if None in fits or reading.missing else "kept"


def _misspelt(condition: WriteCondition, candidate: GateSide) -> bool:
    if (declared := candidate.known_tools.get(condition.tool)) is None:
        return True
    given = [
        call.arguments
        for reading in candidate.readings.get(CALLS, [])
        for call in reading.calls
        if call.tool == condition.tool and call.arguments is not None
    ]
    return bool(given) and any(
        (name not in declared or any(name in each for each in given))
        and not any(_has_shape({name: wanted}, each) for each in given)
        for name, wanted in condition.arguments.items()
    )


def _has_shape(wanted: object, actual: object) -> bool:
    if isinstance(wanted, dict):
        return isinstance(actual, dict) and all(
            name in actual and _has_shape(value, actual[name]) for name, value in wanted.items()
        )
    return wanted is None or type(wanted) is type(actual) or {type(wanted), type(actual)} == {int, float}


def _resembles(wanted: object, actual: object) -> bool:
    if isinstance(wanted, list):
        items = actual if isinstance(actual, list) else [actual]
        return all(_resembles(each, items) for each in wanted) if wanted else not items
    if isinstance(actual, list):
        return any(_resembles(wanted, each) for each in actual)
    if isinstance(wanted, dict):
        return isinstance(actual, dict) and all(
            any(_plain(name) == _plain(key) and _resembles(value, given) for key, given in actual.items())
            for name, value in wanted.items()
        )
    return not isinstance(actual, dict) and _plain(wanted) == _plain(actual)


def _plain(value: object) -> str:
    whole = int(value) if isinstance(value, float) and value.is_integer() else value
    text = unicodedata.normalize("NFKC", as_text(whole)).casefold()
    return "".join(each for each in text if not each.isspace() and unicodedata.category(each) != "Cf")
