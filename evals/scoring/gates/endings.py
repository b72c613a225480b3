"""How the candidate's trials ended. A gate asks this of all of them, whichever tests its conditions name."""

from collections.abc import Iterator

from evals.scoring.gates.definition import CALLS, Rules, TolerateCrashes, counted, percent
from evals.scoring.gates.evidence import Side
from evals.scoring.gates.findings import UNDECIDED, Finding, Outcome, Rows, reaches
from evals.scoring.gates.thresholds import STATE_A_COVERAGE
from evals.scoring.text import first_few


def unstated_findings(rules: Rules, candidate: Side) -> Iterator[Finding]:
    """What holds a candidate back although no condition asks. Production has no trials, and its failed
    runs count at their worst in each condition."""
    if not candidate.has_cases:
        return
    rows = Rows.of("candidate", candidate, CALLS)
    if not rules.tolerates_crashes and any(each.crashed for each in rows.all):
        finding = check_crashes(TolerateCrashes(kind="tolerate_crashes", at_most=0), candidate)
        finding.condition = "No trial crashes or leaves a turn unanswered"
        finding.explanation += " Fix the agent. Only a tolerate_crashes condition allows this."
        yield finding
    gaps = rows.where(lambda each: each.unfinished and not each.crashed)
    if gaps and not reaches(1 - len(gaps) / len(rows), rules.trial_coverage):
        yield Finding(
            condition=f"{percent(rules.trial_coverage)} of the trials were seen to their end",
            outcome=UNDECIDED,
            explanation=(
                f"{len(gaps):,} of {counted(len(rows), 'trial')} could hide a crash{_where(gaps)}."
                f"{gaps.commonest_gap} {STATE_A_COVERAGE}"
            ),
            figures=[gaps.figure("Not seen to their end", f"{len(gaps):,} of {len(rows):,}")],
        )


def check_crashes(condition: TolerateCrashes, candidate: Side) -> Finding:
    """Among those whose end is known, so that missing trials cannot dilute the share."""
    rows = Rows.of("candidate", candidate, CALLS).where(lambda each: each.crashed or not each.unfinished)
    noun = "trial" if candidate.has_cases else "run"
    if not rows:
        return Finding(outcome=UNDECIDED, explanation=f"No {noun} was seen to its end.")
    crashed = rows.where(lambda each: each.crashed)
    share, where = len(crashed) / len(rows), _where(crashed) * candidate.has_cases
    explanation = f"{len(crashed):,} of {counted(len(rows), noun)} crashed or never answered{where}."
    outcome: Outcome = "pass" if reaches(condition.at_most, share) else "fail"
    # An erased run of production may have been another release's.
    unsure = len(crashed.where(lambda each: each.erased and not candidate.has_cases))
    if outcome == "fail" and reaches(condition.at_most * (len(rows) - unsure), len(crashed) - unsure):
        outcome, explanation = UNDECIDED, f"{explanation} {unsure:,} of those were erased."
    if outcome == "pass" and crashed:
        explanation += " The gate tolerates that."
    figures = [crashed.figure("Crashed", f"{len(crashed):,} of {len(rows):,}")]
    return Finding(outcome=outcome, explanation=explanation, value=share, figures=figures)


def _where(rows: Rows) -> str:
    return f", in {first_few(sorted(rows.cases), 3)}" if rows else ""
