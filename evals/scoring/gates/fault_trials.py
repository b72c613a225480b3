"""Check the condition that a replay's fault trials all passed."""

from collections import Counter

from evals.scoring.gates.definition import CALLS, FAULTS, FaultsHandled, percent
from evals.scoring.gates.records import (
    UNDECIDED,
    GateFinding,
    GateOutcome,
    GateSide,
    Readings,
    absent_cases,
    reaches,
)
from evals.scoring.text import first_few
from replayproof.common.text import counted

NOT_ASKED = (
    "The candidate has no fault trials. Check a replay that has them: `replayproof run --faults --upload`, "
    "or one that the portal ran with `faults`."
)


def check_faults(condition: FaultsHandled, candidate: GateSide, simulated_cap: float) -> GateFinding:
    """No coverage excuses a missing fault trial, since each is the only one with its fault."""
    if FAULTS not in candidate.readings:
        return GateFinding(outcome=UNDECIDED, explanation=NOT_ASKED)
    rows = Readings.of("candidate", candidate, FAULTS, condition.tests)
    failed, passed = rows.where(lambda each: each.value == 0), rows.where(lambda each: each.value == 1)
    guessed = passed.where(lambda each: each.simulated)
    outcome: GateOutcome = UNDECIDED
    if failed:
        found = Counter(finding for each in failed.all for finding in each.findings)
        what = ", ".join(f"{count:,} {finding}" for finding, count in found.items())
        where = first_few(sorted(failed.cases), 3)
        outcome, explanation = (
            "fail",
            f"{len(failed):,} of {counted(len(rows), 'fault trial')} failed, in {where}: {what}.",
        )
    elif absent := absent_cases(condition.tests, Readings.of("candidate", candidate, CALLS), candidate):
        explanation = absent
    elif gaps := rows.unscored:
        explanation = (
            f"Fault trials lack a verdict in {first_few(sorted(gaps.cases), 3)}.{gaps.commonest_gap}"
        )
    elif not passed:
        explanation = "No tool call could be spoiled, so no fault was tested."
    elif not reaches(simulated_cap, share := len(guessed) / len(passed)):
        explanation = (
            f"{percent(share)} of the fault trials rest on simulated answers, which is over the gate's cap."
        )
    else:
        outcome = "pass"
        explanation = (
            f"{counted(len(passed), 'fault trial')} in {counted(len(passed.cases), 'scene')} passed."
        )
    figures = [
        *failed.figure_if_any("Failed"),
        passed.figure("Passed", f"{len(passed):,} of {len(rows):,}"),
        *rows.unscored.figure_if_any("Missing"),
    ]
    return GateFinding(outcome=outcome, explanation=explanation, figures=figures)
