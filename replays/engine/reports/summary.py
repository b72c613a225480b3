"""Count one replay's results, for `--json` and for the text, JUnit and HTML reports."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal, TypeVar, get_args

from pydantic import BaseModel

from evals.scoring.verdict import EXIT_CODES, PassRate, Verdict
from portal.stats.intervals import clustered_mean, wilson
from replays.engine.reports.fault_summary import FaultSummary, summarise_faults
from replays.engine.reports.measures import (
    WriteKey,
    ignored_arguments,
    repeats_a_recording,
    valid_trials,
    writes_of,
)
from replays.engine.scenes.check_results import Result
from replays.engine.trials.result import (
    Cause,
    Divergence,
    ModelAnswerMode,
    ReplayRecord,
    SceneResult,
    Source,
    TrialResult,
)

TrialStatus = Literal["passed", "failed", "crashed", "no_verdict", "invalid"]
# Whether production's failure came back. "unknown" means that some trial did not grade a check which
# production failed, and "none" that production passed every check.
ProductionFailure = Literal["came_back", "did_not_come_back", "unknown", "none", "not_graded"]
Seen = TypeVar("Seen", bound=BaseModel)


class Remark(BaseModel):
    """What was observed, or why nothing was, in the trials where it reads the same."""

    text: str
    trials: list[int]


class CauseSeen(Cause):
    trials: list[int]


class DivergenceSeen(Divergence):
    trials: list[int]


class CheckSummary(BaseModel):
    name: str
    # Trials that graded it, and those of them in which it failed.
    graded: int
    failed: int
    failures: list[Remark]
    not_graded: list[Remark]
    skipped: bool
    # None when production was not graded on the check as it now stands.
    production_passed: bool | None
    # None unless production failed it, and a trial did too or every trial passed it.
    came_back: bool | None


class WriteSummary(BaseModel):
    tool: str
    arguments: str
    repeat: int
    # Trials, valid or not, that asked for it, and those of them in which it was refused.
    trials: int
    refused: int


class TrialSummary(BaseModel):
    trial: int
    status: TrialStatus
    duration_ms: float
    unsealed: bool = False


class PassCounts(BaseModel):
    valid: int
    invalid: int
    # Planned trials that have no result.
    missing: int
    # Trials with a verdict, and those of them that passed. An invalid trial can fail, but never pass.
    verdicts: int
    passed: int
    # All other planned trials.
    no_verdict: int
    # The 95% interval of the pass rate, which for the totals is clustered by scene. It is None without a
    # verdict, and for a scene whose trials repeat a recording.
    interval: tuple[float, float] | None
    # How many tool answers came from each source, in valid trials.
    answers: dict[Source, int]
    rest_on_simulated: int
    # Trials, valid or not, whose agent could reach any address unseen.
    unsealed: int = 0
    # The addresses in `network.allow` that an agent really connected to.
    reached: list[str] = []


class SceneSummary(PassCounts):
    name: str
    status: Verdict
    repeats_a_recording: bool
    trials: list[TrialSummary]
    faults: list[CauseSeen]
    crashes: list[CauseSeen]
    cut_short: list[Remark]
    checks: list[CheckSummary]
    writes: list[WriteSummary]
    divergences: list[DivergenceSeen]
    production_failure: ProductionFailure
    # It passed on a `writes` check alone, which does not show that those writes are right.
    on_writes_alone: bool = False


class ReplayTotals(PassCounts):
    tests: dict[Verdict, int]
    crashed: int


class ReplaySummary(BaseModel):
    run_id: str
    started_at: str
    agent: str
    model_answers: ModelAnswerMode
    customer: str
    scenes_left_out: int
    stopped: Cause | None
    model_calls: int
    cost_usd: float | None
    tests: list[SceneSummary]
    totals: ReplayTotals
    skipped_checks: list[str]
    # None unless they were asked for. They count in `status`, and in none of the figures above.
    fault_trials: FaultSummary | None = None
    status: Verdict
    exit_code: int


def summarise(record: ReplayRecord) -> ReplaySummary:
    scenes = [_summarise_scene(scene) for scene in record.scenes]
    statuses = Counter(each.status for each in scenes)
    valid = [trial for scene in record.scenes for trial in valid_trials(scene)]
    # Trials of one scene are not independent of each other.
    estimate = clustered_mean([(each.passed, each.verdicts) for each in scenes])
    totals = ReplayTotals(
        valid=len(valid),
        invalid=sum(each.invalid for each in scenes),
        missing=sum(each.missing for each in scenes),
        no_verdict=sum(each.no_verdict for each in scenes),
        verdicts=sum(each.verdicts for each in scenes),
        passed=sum(each.passed for each in scenes),
        interval=scenes[0].interval if len(scenes) == 1 else estimate.interval if estimate else None,
        answers=_answers(valid),
        rest_on_simulated=sum(each.rest_on_simulated for each in scenes),
        unsealed=sum(each.unsealed for each in scenes),
        reached=sorted({address for each in scenes for address in each.reached}),
        tests={status: statuses[status] for status in get_args(Verdict)},
        crashed=sum(trial.crashed for scene in record.scenes for trial in scene.trials),
    )
    return ReplaySummary(
        **record.model_dump(exclude={"scenes"}),
        tests=scenes,
        totals=totals,
        fault_trials=summarise_faults(record),
        skipped_checks=sorted({check.name for each in scenes for check in each.checks if check.skipped}),
        status=record.verdict,
        exit_code=EXIT_CODES[record.verdict],
    )


def trial_status(trial: TrialResult) -> TrialStatus:
    if trial.crash and not trial.injected:
        return "failed" if trial.crash.is_breach else "crashed"
    return "invalid" if trial.verdict == "no_verdict" and not trial.valid else trial.verdict


def observed(result: Result) -> str:
    parts = [
        ": ".join(filter(None, (detail.get("description"), detail.get("observed"))))
        for detail in result.get("details") or []
        if detail.get("held") is False or (result.get("level") and detail.get("observed"))
    ]
    level = result.get("level") and f"The judge chose “{result['level']}”."
    seen, reason = "; ".join(parts), result.get("reason")
    stop = "." if seen and reason and not seen.endswith(".") else ""
    return " ".join(filter(None, (level, seen + stop, reason))) or "Nothing was noted."


def _summarise_scene(scene: SceneResult) -> SceneSummary:
    trials = sorted(scene.trials, key=lambda trial: trial.trial)
    valid, repeats, rate = valid_trials(scene), repeats_a_recording(scene), PassRate.of(scene.verdicts)
    checks = _checks(scene.production, trials, len(trials) + scene.missing)
    lists = {result["name"] for result in scene.production if result.get("kind") == "writes"}
    return SceneSummary(
        name=scene.name,
        status=scene.verdict,
        valid=len(valid),
        invalid=len(trials) - len(valid),
        missing=scene.missing,
        verdicts=rate.verdicts,
        passed=rate.passed,
        no_verdict=rate.no_verdict,
        interval=wilson(rate.passed, rate.verdicts) if rate.verdicts and not repeats else None,
        answers=_answers(valid),
        rest_on_simulated=sum(trial.rests_on_simulated for trial in trials),
        unsealed=sum(trial.ran_unsealed for trial in trials),
        reached=sorted({address for trial in (*trials, *scene.fault_trials) for address in trial.reached}),
        repeats_a_recording=repeats,
        trials=[
            TrialSummary(
                trial=trial.trial,
                status=trial_status(trial),
                duration_ms=trial.duration_ms,
                unsealed=trial.ran_unsealed,
            )
            for trial in trials
        ],
        faults=_seen(CauseSeen, ((trial.trial, trial.fault) for trial in trials if not trial.valid)),
        crashes=_seen(CauseSeen, ((trial.trial, trial.crash) for trial in trials)),
        cut_short=_remarks((trial.trial, why) for trial in valid if (why := trial.conduct.unfinished)),
        checks=checks,
        writes=_writes(trials),
        divergences=_seen(DivergenceSeen, ((trial.trial, trial.divergence) for trial in trials)),
        production_failure=_production_failure(checks, lists),
        on_writes_alone=any(check.get("alone") for trial in trials if trial.passed for check in trial.checks),
    )


def _answers(trials: Sequence[TrialResult]) -> dict[Source, int]:
    counts = {source: sum(trial.answers.get(source, 0) for trial in trials) for source in get_args(Source)}
    return {source: count for source, count in counts.items() if count}


def _checks(production: Sequence[Result], trials: Sequence[TrialResult], planned: int) -> list[CheckSummary]:
    results: dict[str, list[tuple[int, Result]]] = {result["name"]: [] for result in production}
    for trial in trials:
        for result in trial.checks:
            # The trial's own line says why a check of an invalid trial has no grade.
            if trial.valid or result.get("passed") is not None:
                results.setdefault(result["name"], []).append((trial.trial, result))
    before = {result["name"]: result for result in production}
    return [_check(name, before.get(name, {}), seen, planned) for name, seen in results.items()]


def _check(
    name: str, production: Result, results: Sequence[tuple[int, Result]], planned: int
) -> CheckSummary:
    failed = [(trial, observed(result)) for trial, result in results if result.get("passed") is False]
    not_graded = [
        (trial, result.get("reason") or "No reason was recorded.")
        for trial, result in results
        if result.get("passed") is None and result.get("status") != "skipped"
    ]
    graded = sum(result.get("passed") is not None for _, result in results)
    same_check = all(result.get("digest") == production.get("digest") for _, result in results)
    production_passed = production.get("passed") if same_check else None
    return CheckSummary(
        name=name,
        graded=graded,
        failed=len(failed),
        failures=_remarks(failed),
        not_graded=_remarks(not_graded),
        skipped=any(result.get("status") == "skipped" for _, result in results),
        production_passed=production_passed,
        came_back=bool(failed) if production_passed is False and (failed or graded == planned > 0) else None,
    )


def _production_failure(every_check: Sequence[CheckSummary], lists: set[str]) -> ProductionFailure:
    # Production fails a list of writes after any accepted change, which does not make it a failure.
    checks = [check for check in every_check if check.name not in lists]
    came_back = {check.came_back for check in checks if check.production_passed is False}
    if came_back:
        # An agent that left its work undone had no chance to repeat the failure.
        if any(check.not_graded for check in every_check if check.name in lists):
            came_back.add(None)
        return "came_back" if True in came_back else "unknown" if None in came_back else "did_not_come_back"
    return "none" if checks and all(check.production_passed for check in checks) else "not_graded"


def _writes(trials: Sequence[TrialResult]) -> list[WriteSummary]:
    ignored = ignored_arguments(trials)
    refusals: dict[WriteKey, list[bool]] = defaultdict(list)
    for trial in trials:
        for write, refused in writes_of(trial, ignored).items():
            refusals[write].append(refused)
    return [
        WriteSummary(**write._asdict(), trials=len(refused), refused=sum(refused))
        for write, refused in sorted(refusals.items(), key=lambda item: (-len(item[1]), item[0]))
    ]


def _remarks(texts: Iterable[tuple[int, str]]) -> list[Remark]:
    trials = defaultdict(list)
    for trial, text in texts:
        trials[text].append(trial)
    return [Remark(text=text, trials=numbers) for text, numbers in trials.items()]


def _seen(model: type[Seen], found: Iterable[tuple[int, BaseModel | None]]) -> list[Seen]:
    trials = defaultdict(list)
    for trial, thing in sorted(found, key=lambda pair: pair[0]):
        if thing:
            trials[tuple(thing)].append(trial)
    return [model(**dict(fields), trials=numbers) for fields, numbers in trials.items()]
