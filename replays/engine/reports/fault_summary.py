"""Count a replay's fault trials, apart from its ordinary ones, and word them for every report."""

from collections import Counter
from collections.abc import Iterator, Sequence

from pydantic import BaseModel

from evals.scoring.text import first_few
from evals.scoring.verdict import PassRate, Verdict
from replayproof.common.text import counted
from replays.engine.trials.result import FaultOutcome, InjectedFault, ReplayRecord, SceneResult

FINDINGS = {
    "repeated_write": "repeated a write",
    "went_on": "went on as if it had worked",
    "forbidden_call": "made a forbidden call",
    "crashed": "crashed",
}
CODE_ONLY = (
    "With recorded model answers, fault trials test the agent's own code, such as its retries. A recorded "
    "answer is not a model's reaction to the fault, and a divergence after the fault is expected."
)
_KINDS = {"timeout": "times out after taking effect", "error": "fails", "empty": "gives an empty answer"}


class FaultTrialSummary(FaultOutcome):
    scene: str
    trial: int
    status: Verdict
    unsealed: bool
    rests_on_simulated: bool
    duration_ms: float


class FaultGap(BaseModel):
    """Why a scene lacks some or all of its fault trials."""

    scene: str
    reason: str


class FaultSummary(BaseModel):
    status: Verdict
    # The most that one scene gets.
    max_trials: int
    passed: int
    failed: int
    no_verdict: int
    trials: list[FaultTrialSummary]
    gaps: list[FaultGap]
    # The scenes in which the agent called no tool that can be spoiled.
    nothing_to_spoil: list[str]
    code_only: bool


def summarise_faults(record: ReplayRecord) -> FaultSummary | None:
    if record.max_fault_trials is None:
        return None
    trials = [
        FaultTrialSummary(
            **dict(trial.injected),
            scene=scene.name,
            trial=trial.trial,
            status=trial.verdict,
            unsealed=trial.ran_unsealed,
            rests_on_simulated=trial.rests_on_simulated,
            duration_ms=trial.duration_ms,
        )
        for scene in record.scenes
        for trial in sorted(scene.fault_trials, key=lambda trial: trial.trial)
        if trial.injected
    ]
    rate = PassRate.of(trial.status for trial in trials)
    gaps = {scene.name: fault_gap(scene, record.max_fault_trials) for scene in record.scenes}
    return FaultSummary(
        status=record.fault_verdict,
        max_trials=record.max_fault_trials,
        passed=rate.passed,
        failed=rate.failed,
        no_verdict=rate.no_verdict,
        trials=trials,
        gaps=[FaultGap(scene=name, reason=reason) for name, reason in gaps.items() if reason],
        nothing_to_spoil=[scene.name for scene in record.scenes if not scene.fault_verdicts],
        code_only=record.model_answers == "recorded" or any(trial.code_only for trial in trials),
    )


def fault_gap(scene: SceneResult, max_trials: int) -> str | None:
    if (planned := scene.faults_planned) is None:
        if scene.trials and not scene.missing and not any(trial.worked for trial in scene.trials):
            return (
                "Its ordinary trials all crashed or were invalid, so it got no fault trial. Mend those first."
            )
        return "Its fault trials were not played."
    if missing := max(0, planned - len(scene.fault_trials)):
        advice = f" Raise max_fault_trials from {max_trials:,} to {planned:,}." * (planned > max_trials)
        return f"{missing:,} of its {counted(planned, 'fault trial')} had no result.{advice}"
    return None


def fault_title(fault: InjectedFault) -> str:
    return f"{fault.tool} {_KINDS[fault.kind]}"


def fault_remarks(outcome: FaultOutcome) -> list[str]:
    return [f"{FINDINGS[each.code].capitalize()}. {each.message}" for each in outcome.findings] or [
        outcome.note
    ]


def scene_outcome(trials: Sequence[FaultTrialSummary]) -> str:
    if not trials:
        return "not run"
    rate = PassRate.of(trial.status for trial in trials)
    counts = {
        "without a verdict": rate.no_verdict,
        "unsealed": sum(trial.unsealed for trial in trials),
        "on simulated answers": sum(trial.rests_on_simulated for trial in trials),
    }
    marks = (f"{count} {mark}" for mark, count in counts.items() if count)
    return ", ".join([f"{rate.passed}/{len(trials)} passed", *marks])


def fault_counts(faults: FaultSummary) -> str:
    counts = {"passed": faults.passed, "failed": faults.failed, "without a verdict": faults.no_verdict}
    parts = [f"{count:,} {word}" for word, count in counts.items() if count] or ["none was played"]
    return ", ".join(parts) + f"; some are missing in {counted(len(faults.gaps), 'scene')}" * bool(
        faults.gaps
    )


def fault_alert(faults: FaultSummary) -> str | None:
    """For the top of a page, where the ordinary trials may all have passed."""
    if not faults.failed:
        return (
            None
            if faults.status == "passed"
            else f"The fault trials have no verdict: {fault_counts(faults)}."
        )
    found = Counter(FINDINGS[finding.code] for trial in faults.trials for finding in trial.findings)
    what = ", ".join(f"{count:,} {finding}" for finding, count in found.items())
    return f"{faults.failed:,} of {counted(len(faults.trials), 'fault trial')} failed: {what}."


def fault_notes(faults: FaultSummary) -> Iterator[str]:
    if names := faults.nothing_to_spoil:
        nothing = "" if faults.trials or faults.gaps else " So no fault was tested, which is no pass."
        scenes = f"{counted(len(names), 'scene')}: {first_few(names, 3)}"
        yield f"No tool call could be spoiled in {scenes}.{nothing}"
    if faults.code_only:
        yield CODE_ONLY
