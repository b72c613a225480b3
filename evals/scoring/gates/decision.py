"""Combine the conditions' findings into a decision. The portal and `replayproof verify` both run this.

A coverage that the gate states lets a condition leave missing scores out. That is fair for a run that nobody
scored. It is not fair for a run that crashed, a score that was set aside, or a baseline's trial that may well
have passed. So a condition that passes is checked again with those gaps filled in at their worst.
"""

from collections.abc import Callable, Iterator
from functools import partial
from statistics import fmean

from evals.scoring.config import nearest_name
from evals.scoring.gates.conditions import (
    NO_BASELINE,
    check_crashes,
    check_minimum,
    check_regression,
    check_simulated,
    check_threshold,
    check_write,
    implicit_findings,
    is_paired,
    with_fault_trials,
)
from evals.scoring.gates.definition import (
    CALLS,
    FaultsHandled,
    GateConditions,
    Minimum,
    NoRegression,
    SimulatedCap,
    Threshold,
    TolerateCrashes,
    WriteCondition,
    is_corrected,
)
from evals.scoring.gates.fault_trials import check_faults
from evals.scoring.gates.records import (
    UNDECIDED,
    Decision,
    GateEvidence,
    GateFinding,
    GateReading,
    GateSide,
    Readings,
    SideName,
    absent_cases,
    overall_outcome,
    reaches,
)
from evals.scoring.text import clip, first_few, quote
from replayproof.common.text import counted

AgentCondition = Threshold | NoRegression | WriteCondition

_MAY_HIDE_A_FAILURE = (
    "It holds only if runs that crashed, or whose scores were erased or set aside, are left out. "
    "No coverage excuses those. Run them again, or give a window without them."
)
_MAY_HIDE_A_FALL = (
    "It would fall too far if the baseline had passed where it crashed or has no score. "
    "No coverage excuses that. Run and score the baseline on all of the candidate's scenes or cases."
)
_OUTDATED = (
    "An earlier release of Replayproof played these trials, and could have missed a forbidden call. "
    "Replay the agent with this one."
)


def decide(rules: GateConditions, evidence: GateEvidence) -> Decision:
    """The decision has a finding for each condition in order, followed by the implicit findings."""
    findings = findings_of(rules, evidence, _check_agent_condition)
    for finding in implicit_findings(rules, evidence.candidate):
        _reject_unusable_side(finding, rules, "candidate", evidence.candidate)
        findings.append(finding)
    return conclude(rules, evidence, findings)


def conclude(rules: GateConditions, evidence: GateEvidence, findings: list[GateFinding]) -> Decision:
    return Decision(
        outcome=overall_outcome(findings), findings=findings, cautions=list(_cautions(rules, evidence))
    )


def findings_of(
    rules: GateConditions,
    evidence: GateEvidence,
    check_agent: Callable[[AgentCondition, GateConditions, GateEvidence], GateFinding],
) -> list[GateFinding]:
    """`check_agent` is the part in which the format versions differ."""
    candidate, findings = evidence.candidate, []
    on_agent = {
        place: check_agent(condition, rules, evidence)
        for place, condition in enumerate(rules.conditions)
        if isinstance(condition, AgentCondition)
    }
    for place, condition in enumerate(rules.conditions):
        if isinstance(condition, Minimum):
            finding = check_minimum(condition, candidate)
        elif isinstance(condition, SimulatedCap):
            finding = check_simulated(condition, candidate, list(on_agent.values()))
        elif isinstance(condition, TolerateCrashes):
            finding = check_crashes(condition, candidate)
        elif isinstance(condition, FaultsHandled):
            caps = (each.at_most for each in rules.conditions if isinstance(each, SimulatedCap))
            finding = check_faults(condition, candidate, min(caps, default=1))
        else:
            finding = on_agent[place]
        finding.condition = str(condition)
        if isinstance(condition, Threshold | NoRegression | Minimum) and finding.outcome == UNDECIDED:
            finding.explanation = _unknown_name(condition, candidate) or finding.explanation
        if (
            isinstance(condition, AgentCondition)
            and finding.outcome == "pass"
            and _is_outdated(condition, candidate)
        ):
            finding.outcome, finding.explanation = UNDECIDED, _OUTDATED
        _reject_unusable_side(finding, rules, "candidate", candidate)
        if isinstance(condition, NoRegression) and evidence.baseline:
            _reject_unusable_side(finding, rules, "baseline", evidence.baseline)
        findings.append(finding)
    return findings


def _check_agent_condition(
    condition: AgentCondition, rules: GateConditions, evidence: GateEvidence
) -> GateFinding:
    """A pass on scores must also hold in the worst case."""
    candidate, baseline = evidence.candidate, evidence.baseline
    if isinstance(condition, WriteCondition):
        finding = check_write(condition, candidate, rules.coverage(None), rules.tolerates_crashes)
        return with_fault_trials(finding, condition, candidate)
    new = Readings.of("candidate", candidate, condition.metric, condition.tests)
    if rules.tolerates_crashes:
        new = new.where(lambda each: each.value is not None or not each.crashed)
    coverage, bar = rules.coverage(condition.metric), 1.0
    check: Callable[..., GateFinding]
    if isinstance(condition, Threshold):
        check = partial(check_threshold, condition, candidate, coverage=coverage)
        # Any score below 1 can lower an interval's bound.
        bar = condition.at_least if condition.on == "estimate" else 1
    elif baseline:
        old = Readings.of("baseline", baseline, condition.metric, condition.tests)
        check = partial(check_regression, condition, candidate, baseline, old=old, coverage=coverage)
    else:
        return GateFinding(outcome=UNDECIDED, explanation=NO_BASELINE)
    if (finding := check(new)).outcome != "pass":
        return finding
    worst, fresh, doubt = worst_candidate(new, bar), without_stale(new), None
    if worst != new and check(worst).outcome != "pass":
        crashes = any(each.crashed and each.value is None for each in new.all)
        doubt = _MAY_HIDE_A_FAILURE + " A tolerate_crashes condition leaves out the crashes." * crashes
    elif fresh != new and check(fresh).outcome != "pass":
        doubt = "It holds only with the scores of runs that have grown since. Score those again."
    elif is_corrected(condition.metric) and _lost_a_label(condition.metric, evidence):
        doubt = "A scored run was erased, and people may have disagreed with it. Give a window without it."
    elif isinstance(condition, NoRegression) and baseline:
        if is_paired(condition, candidate, baseline):
            best = best_paired_baseline(old, worst, condition.margin, coverage)
        else:
            best = best_unpaired_baseline(old, baseline.has_cases)
        doubt = _MAY_HIDE_A_FALL if best != old and check(worst, old=best).outcome != "pass" else None
    return finding.model_copy(update={"outcome": UNDECIDED, "explanation": doubt}) if doubt else finding


def worst_candidate(rows: Readings, bar: float) -> Readings:
    """Score 0 for each run that crashed without a score, or whose score below `bar` was set aside."""

    def worst(each: GateReading) -> GateReading:
        low = each.set_aside is not None and not reaches(each.set_aside, bar)
        return _scored(each, 0) if each.value is None and (each.crashed or low) else each

    return rows.replaced({place: worst(each) for place, each in rows.readings.items()})


def without_stale(rows: Readings) -> Readings:
    """Drop the stale scores above zero. A stale score can count against a candidate, but not for it."""
    stale = rows.where(lambda each: each.stale and each.value).readings
    gaps = {place: each.model_copy(update={"value": None}) for place, each in stale.items()}
    return rows.replaced(rows.readings | gaps)


def best_unpaired_baseline(rows: Readings, of_trials: bool) -> Readings:
    """Score 1 for each run of the baseline that may have passed."""

    def best(each: GateReading) -> GateReading:
        return _scored(each, 1) if each.set_aside or (of_trials and _may_have_passed(each)) else each

    return rows.replaced({place: best(each) for place, each in rows.readings.items()})


def best_paired_baseline(old: Readings, new: Readings, margin: float, coverage: float) -> Readings:
    """A case that the baseline lacks is added only if that shows a fall. Otherwise it would dilute one."""
    now = new.by_case(0 if coverage == 1 else None)
    may_have_fallen = {case for case, scores in now.items() if not reaches(fmean(scores), 1 - margin)}
    may_have_fallen |= new.cases - now.keys()
    compared = old.scored.cases | may_have_fallen
    rules = {each.case: each.rule for each in (*new.scored.all, *old.scored.all)}
    readings = [*old.all, *(GateReading(case=case) for case in sorted(may_have_fallen - old.cases))]
    best = (
        _scored(each, 1).model_copy(update={"rule": rules.get(each.case)})
        if each.case in compared and _may_have_passed(each)
        else each
        for each in readings
    )
    return old.replaced(dict(enumerate(best)))


def _may_have_passed(each: GateReading) -> bool:
    """A baseline's trial that crashed or was cut short may have failed for that reason alone."""
    return each.value is None or each.crashed or each.unfinished


def _scored(each: GateReading, value: float) -> GateReading:
    return each.model_copy(update={"value": value, "missing": None})


def _lost_a_label(metric: str, evidence: GateEvidence) -> bool:
    """Whether a scored run was erased, since its label may have gone with it."""
    readings = (each for _, side in evidence if side for each in side.readings.get(metric, ()))
    return any(each.erased and each.set_aside is not None for each in readings)


def _is_outdated(condition: AgentCondition, candidate: GateSide) -> bool:
    """Whether an earlier release's trials cannot show a pass. A write condition only needs all the calls."""
    return candidate.unwatched if isinstance(condition, WriteCondition) else candidate.graded_earlier


def _unknown_name(condition: Threshold | NoRegression | Minimum, candidate: GateSide) -> str | None:
    source, _, name = (condition.metric or "").partition(":")
    if source == "check" and candidate.checks and name not in candidate.checks:
        nearest = quote(nearest_name(name, candidate.checks))
        return f"No scene of the candidate has the check {quote(name)}. The nearest real check is {nearest}."
    if isinstance(condition, Minimum) or not (rows := Readings.of("candidate", candidate, CALLS)):
        return None
    return absent_cases(condition.tests, rows, candidate)


def _reject_unusable_side(
    finding: GateFinding, rules: GateConditions, role: SideName, side: GateSide
) -> None:
    """A sandbox or refused client replay proves nothing. An unfinished one can fail, but never pass."""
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


def _cautions(rules: GateConditions, evidence: GateEvidence) -> Iterator[str]:
    for role, side in evidence:
        if not side:
            continue
        if side.client_reported:
            yield f"The {role} was reported by a client. The portal did not see it run."
        if side.unsealed:
            yield (
                f"{counted(side.unsealed, 'trial')} of the {role} ran unsealed: the agent could reach any "
                "address, so a real write may have gone unseen."
            )
        if side.reached:
            yield f"Trials of the {role} really reached {first_few(side.reached, 20)}."
        if side.repeats_a_recording:
            yield f"Trials of the {role} used recorded model answers: they test its code, not its model."
        if side.tests_left_out:
            yield f"The {role}'s replay left out {counted(side.tests_left_out, 'other scene')} of its folder."
        if side.skipped:
            names = first_few(side.skipped, 6)
            yield f"These checks of the {role} were skipped on purpose, and are in no verdict: {names}."
        if erased := _count_erased(side):
            yield f"The {role} has {counted(erased, 'erased run')}, counted as missing." + (
                " Each one in the window counts, unless it is known to be another release's. "
                "A later `from` leaves the older ones out."
            ) * (not side.has_cases)
    if rules.requires_faults and evidence.candidate.faults_code_only:
        yield "Fault trials used recorded model answers: they test its code, not its model's reaction."
    if not rules.requires_faults and (spoiled := evidence.candidate.faults_failed):
        failures = counted(spoiled, "fault trial")
        yield f"{failures} of the candidate failed, and this gate has no faults condition."
    failed = sum(each.crashed for each in evidence.candidate.readings.get(CALLS, ()))
    if failed and not evidence.candidate.has_cases and not rules.tolerates_crashes:
        yield f"{counted(failed, 'run')} of the candidate ended in an error or never answered."
    if evidence.baseline and not rules.compared:
        yield "No condition of this gate reads the baseline."
    if evidence.baseline and (shared := _run_ids(evidence.candidate) & _run_ids(evidence.baseline)):
        yield f"The baseline includes {counted(len(shared), 'run')} of the candidate, which can hide a fall."
    simulated = {
        each.run_id for rows in evidence.candidate.readings.values() for each in rows if each.simulated
    }
    if simulated and not any(isinstance(condition, SimulatedCap) for condition in rules.conditions):
        yield f"{counted(len(simulated), 'trial')} had simulated answers, on which this gate sets no cap."


def _run_ids(side: GateSide) -> set[str]:
    return {each.run_id for rows in side.readings.values() for each in rows if each.run_id}


def _count_erased(side: GateSide) -> int:
    return max((sum(each.erased for each in rows) for rows in side.readings.values()), default=0)
