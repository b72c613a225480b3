"""Conditions on the evidence itself. They say nothing against the agent, so they never answer "fail"."""

from collections.abc import Sequence

from evals.scoring.gates.definition import CALLS, Minimum, SimulatedCap, counted, percent
from evals.scoring.gates.evidence import Side
from evals.scoring.gates.findings import UNDECIDED, Finding, Rows, reaches


def check_minimum(condition: Minimum, candidate: Side) -> Finding:
    rows = Rows.of("candidate", candidate, condition.metric or CALLS)
    present, absent = rows.where(lambda each: not each.missing), rows.where(lambda each: each.missing)
    cases, coverage = len(present.cases), len(present) / len(rows) if rows else None
    enough = coverage is not None and cases >= condition.cases and reaches(coverage, condition.coverage)
    share = f"{len(present):,} of {len(rows):,}"
    return Finding(
        outcome="pass" if enough else UNDECIDED,
        explanation=f"{counted(cases, 'case')} and {share} runs count.{absent.commonest_gap}",
        value=coverage,
        figures=[
            present.figure("Cases", f"{cases:,}"),
            present.figure("Runs", share),
            *absent.figure_if_any("Missing"),
        ],
    )


def check_simulated(condition: SimulatedCap, candidate: Side, others: Sequence[Finding]) -> Finding:
    """Among the runs that the other conditions rest on, so that unrelated tests cannot dilute the share."""
    read = {
        reading.run_id
        for finding in others
        for figure in finding.figures
        if figure.side == "candidate"
        for reading in (candidate.readings[figure.metric][place] for place in figure.rows)
        if not reading.missing or reading.crashed or (reading.erased and reading.simulated)
    }
    rows = Rows.of("candidate", candidate, CALLS)
    rows = rows.where(lambda each: each.run_id in read if others else not each.missing)
    if not rows:
        return Finding(outcome=UNDECIDED, explanation="There is no verdict to count.")
    guessed = rows.where(lambda each: each.simulated)
    share, part = len(guessed) / len(rows), f"{len(guessed):,} of {counted(len(rows), 'verdict')}"
    within = reaches(condition.at_most, share)
    advice = "" if within else " Record the missing tool answers in the scenes."
    return Finding(
        outcome="pass" if within else UNDECIDED,
        explanation=f"{part}, or {percent(share)}, rest on simulated answers.{advice}",
        value=share,
        figures=[guessed.figure("Rest on simulated answers"), rows.figure("Verdicts")],
    )
