"""Rules and evidence to a decision. The portal and `replayproof verify` both run this."""

from collections.abc import Iterator

from evals.scoring.gates.definition import (
    Minimum,
    NoRegression,
    Rules,
    SimulatedCap,
    Threshold,
    WriteRule,
    counted,
)
from evals.scoring.gates.evidence import Evidence, Side
from evals.scoring.gates.findings import UNDECIDED, Decision, Finding, Outcome, Role
from evals.scoring.gates.regressions import check_regression
from evals.scoring.gates.sufficiency import check_minimum, check_simulated
from evals.scoring.gates.thresholds import check_threshold
from evals.scoring.gates.writes import check_write
from evals.scoring.wording import clip


def decide(rules: Rules, evidence: Evidence) -> Decision:
    on_agent = {
        place: _on_agent(condition, rules, evidence)
        for place, condition in enumerate(rules.conditions)
        if not isinstance(condition, Minimum | SimulatedCap)
    }
    findings = []
    for place, condition in enumerate(rules.conditions):
        if isinstance(condition, Minimum):
            finding = check_minimum(condition, evidence.candidate)
        elif isinstance(condition, SimulatedCap):
            finding = check_simulated(condition, evidence.candidate, list(on_agent.values()))
        else:
            finding = on_agent[place]
        finding.condition = str(condition)
        _hold_back(finding, rules, "candidate", evidence.candidate)
        if isinstance(condition, NoRegression) and evidence.baseline:
            _hold_back(finding, rules, "baseline", evidence.baseline)
        findings.append(finding)
    outcomes = {finding.outcome for finding in findings}
    outcome: Outcome = "fail" if "fail" in outcomes else UNDECIDED if UNDECIDED in outcomes else "pass"
    return Decision(outcome=outcome, findings=findings, cautions=list(_cautions(rules, evidence)))


def _on_agent(condition: Threshold | NoRegression | WriteRule, rules: Rules, evidence: Evidence) -> Finding:
    if isinstance(condition, WriteRule):
        return check_write(condition, evidence.candidate, rules.coverage(None))
    coverage = rules.coverage(condition.metric)
    if isinstance(condition, Threshold):
        return check_threshold(condition, evidence.candidate, coverage)
    if not evidence.baseline:
        return Finding(outcome=UNDECIDED, explanation="The check named no baseline. Check again with one.")
    return check_regression(condition, evidence.candidate, evidence.baseline, coverage)


def _hold_back(finding: Finding, rules: Rules, role: Role, side: Side) -> None:
    """Some evidence proves nothing. Unfinished evidence can show a failure, but never a pass."""
    if side.sandbox:
        reason = f"The {role} is a sandbox replay, in which no agent ran. Replay an agent."
    elif side.client_reported and not rules.accept_client_reported:
        reason = f"The {role} was reported by a client, which this gate refuses. Replay it in the portal."
    elif side.running and finding.outcome != "fail":
        reason = f"The {role} is still running. Check again when it has finished."
    elif side.stopped and finding.outcome != "fail":
        reason = f"The {role} was stopped early: {clip(side.stopped)}"
    else:
        return
    finding.outcome, finding.explanation = UNDECIDED, reason


def _run_ids(side: Side) -> set[str]:
    return {each.run_id for rows in side.readings.values() for each in rows if each.run_id}


def _cautions(rules: Rules, evidence: Evidence) -> Iterator[str]:
    for role, side in (("candidate", evidence.candidate), ("baseline", evidence.baseline)):
        if side and side.client_reported:
            yield f"The {role} was reported by a client. The portal did not see it run."
        if side and side.repeats_a_recording:
            yield f"Trials of the {role} used recorded model answers: they test its code, not its model."
    if evidence.baseline and not rules.compared:
        yield "No condition of this gate reads the baseline."
    if evidence.baseline and (shared := _run_ids(evidence.candidate) & _run_ids(evidence.baseline)):
        yield f"The baseline includes {counted(len(shared), 'run')} of the candidate, which can hide a fall."
    guessed = {
        each.run_id for rows in evidence.candidate.readings.values() for each in rows if each.simulated
    }
    if guessed and not any(isinstance(condition, SimulatedCap) for condition in rules.conditions):
        yield f"{counted(len(guessed), 'trial')} had simulated answers, on which this gate sets no cap."
