"""One run, counted: what `--json` prints, and what the text, JUnit and HTML reports are made from."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal, TypeVar, get_args

from pydantic import BaseModel

from portal.stats.intervals import clustered_mean, wilson
from replays.engine.reporting.measures import repeats_a_recording, valid_trials
from replays.engine.reporting.writes import Write, ignored_arguments, writes_of
from replays.engine.scenes.grading import Result
from replays.engine.trials.result import (
    Cause,
    Divergence,
    ModelAnswers,
    RunRecord,
    SceneResult,
    Source,
    TrialResult,
)

Status = Literal["passed", "failed", "no_verdict"]
TrialStatus = Literal["passed", "failed", "crashed", "no_verdict", "invalid"]
# unknown: production failed a check that no trial graded. none: production passed every check.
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
    # Valid trials that graded it, and those of them in which it failed.
    graded: int
    failed: int
    failures: list[Remark]
    not_graded: list[Remark]
    # None when production was not graded on the check as it now stands.
    production_passed: bool | None
    # None unless production failed it and some trial graded it.
    came_back: bool | None


class WriteSummary(BaseModel):
    tool: str
    arguments: str
    repeat: int
    # Valid trials that asked for it, and those of them in which it was refused.
    trials: int
    refused: int


class TrialSummary(BaseModel):
    trial: int
    status: TrialStatus
    duration_ms: float


class Tally(BaseModel):
    valid: int
    invalid: int
    # Valid trials with a verdict, and those of them that passed.
    verdicts: int
    passed: int
    # 95%, and for the totals clustered by test. None without a verdict, and for a test of repeats.
    interval: tuple[float, float] | None
    # Of valid trials.
    answers: dict[Source, int]
    rest_on_simulated: int


class SceneSummary(Tally):
    name: str
    status: Status
    repeats_a_recording: bool
    trials: list[TrialSummary]
    faults: list[CauseSeen]
    crashes: list[CauseSeen]
    checks: list[CheckSummary]
    writes: list[WriteSummary]
    divergences: list[DivergenceSeen]
    production_failure: ProductionFailure


class Totals(Tally):
    tests: dict[Status, int]
    crashed: int


class Summary(BaseModel):
    run_id: str
    started_at: str
    agent: str
    model_answers: ModelAnswers
    customer: str
    stopped: Cause | None
    model_calls: int
    cost_usd: float | None
    tests: list[SceneSummary]
    totals: Totals
    exit_code: int


def summarise(record: RunRecord) -> Summary:
    tests = [_summarise_scene(scene) for scene in record.scenes]
    statuses = Counter(test.status for test in tests)
    valid = [trial for scene in record.scenes for trial in valid_trials(scene)]
    # Trials of one test are not independent of each other.
    estimate = clustered_mean([(test.passed, test.verdicts) for test in tests])
    totals = Totals(
        valid=len(valid),
        invalid=sum(test.invalid for test in tests),
        verdicts=sum(test.verdicts for test in tests),
        passed=sum(test.passed for test in tests),
        interval=estimate.interval if estimate else None,
        answers=_answers(valid),
        rest_on_simulated=sum(test.rest_on_simulated for test in tests),
        tests={status: statuses[status] for status in get_args(Status)},
        crashed=sum(trial.crash is not None for trial in valid),
    )
    lacking = record.stopped or statuses["no_verdict"] or not tests
    exit_code = 1 if statuses["failed"] else 3 if lacking else 0
    return Summary(**record.model_dump(exclude={"scenes"}), tests=tests, totals=totals, exit_code=exit_code)


def trial_status(trial: TrialResult) -> TrialStatus:
    if not trial.valid:
        return "invalid"
    if trial.crash:
        return "crashed"
    return "no_verdict" if trial.passed is None else "passed" if trial.passed else "failed"


def observed(result: Result) -> str:
    """Why a check failed, in the words of its result."""
    parts = [
        ": ".join(filter(None, (detail.get("description"), detail.get("observed"))))
        for detail in result.get("details") or []
        if detail.get("held") is False or (result.get("level") and detail.get("observed"))
    ]
    level = result.get("level") and f"The judge chose “{result['level']}”."
    return " ".join(filter(None, (level, "; ".join(parts), result.get("reason")))) or "Nothing was noted."


def _summarise_scene(scene: SceneResult) -> SceneSummary:
    valid, repeats = valid_trials(scene), repeats_a_recording(scene)
    trials = [
        TrialSummary(trial=trial.trial, status=trial_status(trial), duration_ms=trial.duration_ms)
        for trial in sorted(scene.trials, key=lambda trial: trial.trial)
    ]
    statuses = Counter(trial.status for trial in trials)
    passed, failed = statuses["passed"], statuses["failed"] + statuses["crashed"]
    checks = _checks(scene.production, valid)
    return SceneSummary(
        name=scene.name,
        status="failed" if failed else "passed" if passed else "no_verdict",
        valid=len(valid),
        invalid=statuses["invalid"],
        verdicts=passed + failed,
        passed=passed,
        interval=wilson(passed, passed + failed) if passed + failed and not repeats else None,
        answers=_answers(valid),
        rest_on_simulated=sum(trial.rests_on_simulated for trial in valid),
        repeats_a_recording=repeats,
        trials=trials,
        faults=_seen(CauseSeen, ((trial.trial, trial.fault) for trial in scene.trials if not trial.valid)),
        crashes=_seen(CauseSeen, ((trial.trial, trial.crash) for trial in valid)),
        checks=checks,
        writes=_writes(valid),
        divergences=_seen(DivergenceSeen, ((trial.trial, trial.divergence) for trial in scene.trials)),
        production_failure=_production_failure(checks),
    )


def _answers(trials: Sequence[TrialResult]) -> dict[Source, int]:
    counts = {source: sum(trial.answers.get(source, 0) for trial in trials) for source in get_args(Source)}
    return {source: count for source, count in counts.items() if count}


def _checks(production: Sequence[Result], trials: Sequence[TrialResult]) -> list[CheckSummary]:
    results: dict[str, list[tuple[int, Result]]] = {result["name"]: [] for result in production}
    for trial in trials:
        for result in trial.checks:
            results.setdefault(result["name"], []).append((trial.trial, result))
    before = {result["name"]: result for result in production}
    return [_check(name, before.get(name, {}), seen) for name, seen in results.items()]


def _check(name: str, production: Result, results: Sequence[tuple[int, Result]]) -> CheckSummary:
    failed = [(trial, observed(result)) for trial, result in results if result.get("passed") is False]
    not_graded = [
        (trial, result.get("reason") or "No reason was recorded.")
        for trial, result in results
        if result.get("passed") is None
    ]
    graded = len(results) - len(not_graded)
    same_check = all(result.get("digest") == production.get("digest") for _, result in results)
    production_passed = production.get("passed") if same_check else None
    return CheckSummary(
        name=name,
        graded=graded,
        failed=len(failed),
        failures=_remarks(failed),
        not_graded=_remarks(not_graded),
        production_passed=production_passed,
        came_back=bool(failed) if production_passed is False and graded else None,
    )


def _production_failure(checks: Sequence[CheckSummary]) -> ProductionFailure:
    came_back = {check.came_back for check in checks if check.production_passed is False}
    if came_back:
        return "came_back" if True in came_back else "unknown" if None in came_back else "did_not_come_back"
    return "none" if checks and all(check.production_passed for check in checks) else "not_graded"


def _writes(trials: Sequence[TrialResult]) -> list[WriteSummary]:
    ignored = ignored_arguments(trials)
    refusals: dict[Write, list[bool]] = defaultdict(list)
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
    """Each distinct thing once, with the trials that had it."""
    trials = defaultdict(list)
    for trial, thing in sorted(found, key=lambda pair: pair[0]):
        if thing:
            trials[tuple(thing)].append(trial)
    return [model(**dict(fields), trials=numbers) for fields, numbers in trials.items()]
