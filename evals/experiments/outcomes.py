"""What each trial of a variant scored, or why it has no score. This reads results and never makes one."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from evals.experiments.attempts import Attempt, attempts_of
from evals.experiments.finding import find_experiment, find_variant
from evals.models import (
    BackfillBatch,
    DatasetItem,
    DatasetVersion,
    EvaluatorVersion,
    Experiment,
    Result,
    Unmeasurable,
    Variant,
)
from evals.results.blind_review import Hidden, is_hidden_run
from evals.results.freshness import NEWEST, STALE
from evals.scoring.kinds import SubjectKind
from evals.scoring.lasting_failures import fails_for_good
from evals.scoring.scorer import Expectation, attribute_of
from evals.scoring.verdict import Conduct, Verdict
from portal.core.models import Project
from portal.runs.models import StoredRun

NO_RUN = "no_run", "No run is bound to the case."
CRASHED = "crashed", "The agent crashed or never answered, which earns no score and fails the trial."
INVALID = "invalid_trial", "The replay could not carry out the trial, so it earns no score."
UNFINISHED = "unfinished"
HIDDEN = "hidden", "Hidden until you have done your part in a blind queue."
PENDING = "pending", "The workers have not scored it yet."
ERASED = "erased", "The run was erased with no score. Its page says when and why."
NOT_SCORED = "not_scored", "This evaluator version has not scored it."


@dataclass(frozen=True, slots=True)
class Outcome:
    case_id: str
    run_id: str | None = None
    # The primary key of the Result.
    result_id: int | None = None
    value: float | None = None
    # A stable code and a sentence, exactly when there is no value.
    missing_code: str | None = None
    why_missing: str | None = None
    # The revision of the run that was scored, and whether what the evaluator reads has changed since.
    revision: int | None = None
    stale: bool = False
    conduct: Conduct = field(default_factory=Conduct)

    @property
    def crashed(self) -> bool:
        return self.conduct.crashed

    @property
    def verdict(self) -> Verdict:
        return self.conduct.verdict([None if self.value is None else self.value == 1])

    @property
    def counted(self) -> float | None:
        """What it counts as against another variant. A crash is a failure, though it has no score."""
        return 0.0 if self.value is None and self.verdict == "failed" else self.value


def case_ids(dataset: DatasetVersion) -> list[str]:
    return sorted(DatasetItem.across_projects.filter(version=dataset).values_list("case_id", flat=True))


def expectations(dataset: DatasetVersion, evaluator: EvaluatorVersion) -> dict[str, Expectation]:
    """By case. Empty for an evaluator that refers to none."""
    if not (parts := [attribute_of(part) for part in evaluator.rule.expects]):
        return {}
    items = DatasetItem.across_projects.filter(version=dataset).values("case_id", *parts)
    return {item.pop("case_id"): Expectation(**item) for item in items}


def expectation_digests(dataset: DatasetVersion, evaluator: EvaluatorVersion) -> dict[str, str]:
    """By case. An erased one has the digest that its results were stored under."""
    digests = {case: each.digest for case, each in expectations(dataset, evaluator).items()}
    if digests and dataset.frozen_hash:
        erased = dataset.items.exclude(erasure=None).values_list("case_id", "expectation_digests")
        digests |= {case: old[evaluator.handle] for case, old in erased if old and evaluator.handle in old}
    return digests


def variant_outcomes(
    project: Project, experiment_id: str, variant: str, evaluator: EvaluatorVersion, hidden: Hidden = None
) -> list[Outcome]:
    """By case: one for each trial, and one for each case with none."""
    experiment = find_experiment(project, experiment_id)
    found = find_variant(experiment, variant)
    return Scores(experiment, evaluator, hidden).outcomes(found, attempts_of(found, experiment.created_at))


class Scores:
    """One evaluator's view of an experiment."""

    def __init__(self, experiment: Experiment, evaluator: EvaluatorVersion, hidden: Hidden) -> None:
        self._evaluator, self._hidden = evaluator, hidden
        self._cases = case_ids(experiment.dataset_version)
        self._digests = expectation_digests(experiment.dataset_version, evaluator)
        # Read before the results, so that one which arrives in between is never called refused.
        batches = BackfillBatch.objects.filter(backfill__in=experiment.backfills.filter(evaluator=evaluator))
        refusal = batches.exclude(refusal=None).order_by("pk").values_list("refusal", flat=True).first()
        unscored = ("refused", refusal) if refusal else NOT_SCORED
        self._unscored = PENDING if batches.filter(finished_at=None).exists() else unscored

    def outcomes(self, variant: Variant, attempts: Sequence[Attempt]) -> list[Outcome]:
        bindings = variant.bindings.order_by("pk")
        about = {"evaluator": self._evaluator, "subject_kind": SubjectKind.RUN}
        about_runs = about | {"run__in": bindings.values("run")}
        misses: dict[Any, tuple[str, str]] = {
            (run, digest): (code, reason)
            for run, digest, code, reason in Unmeasurable.across_projects.filter(**about_runs).values_list(
                "run", "expectation", "code", "reason"
            )
        }
        # The checks are bulky, and matter only where a trial was cut short.
        checks = ["checks"] if any(each.conduct.unfinished for each in attempts) else []
        stored = Result.across_projects.filter(NEWEST, **about_runs).annotate(stale=STALE)
        columns = ("run", "expectation", "pk", "numeric_value", "revision_total", "stale", *checks)
        results = {(row["run"], row["expectation"]): row for row in stored.values(*columns)}
        blind: set[int] = set()
        if self._hidden is not None:
            covered = StoredRun.across_projects.filter(
                is_hidden_run(self._hidden), pk__in=bindings.values("run")
            )
            blind = set(covered.values_list("pk", flat=True))
        outcomes = []
        for attempt in attempts:
            run = attempt.binding and attempt.binding.run
            key = run and run.pk, self._digests.get(attempt.case_id, "")
            if run and run.pk in blind:
                outcomes.append(_missing(attempt, HIDDEN))
            elif key in results:
                outcomes.append(self._scored(attempt, results[key]))
            else:
                why = ERASED if run and run.erased_at else misses.get(key) or self._unscored
                outcomes.append(_missing(attempt, _unearned(attempt) or why))
        bound = {outcome.case_id for outcome in outcomes}
        outcomes += [_missing(Attempt(case, Conduct()), NO_RUN) for case in self._cases if case not in bound]
        return sorted(outcomes, key=lambda outcome: outcome.case_id)

    def _scored(self, attempt: Attempt, result: dict[str, Any]) -> Outcome:
        assert attempt.binding
        run, conduct = attempt.binding.run, attempt.conduct
        value, seen = conduct.earned(result["numeric_value"]), result["revision_total"]
        if value is not None and run.replay_id and conduct.unfinished and not conduct.crashed:
            held = [check["held"] for check in result["checks"]]
            config = self._evaluator.rule.config
            if not fails_for_good(config, held, run.tool_names or (), answers_count=attempt.binding.valid):
                value = None
        if value is None:
            return _missing(attempt, _unearned(attempt) or NOT_SCORED)
        stale = result["stale"]
        return Outcome(
            attempt.case_id, run.run_id, result["pk"], value, revision=seen, stale=stale, conduct=conduct
        )


def _unearned(attempt: Attempt) -> tuple[str, str] | None:
    if attempt.conduct.crashed:
        return CRASHED
    if attempt.conduct.unfinished is None:
        return None
    invalid = attempt.binding and not attempt.binding.valid
    return INVALID if invalid else (UNFINISHED, attempt.conduct.unfinished)


def _missing(attempt: Attempt, why: tuple[str, str]) -> Outcome:
    run_id = attempt.binding.run.run_id if attempt.binding else None
    return Outcome(attempt.case_id, run_id, missing_code=why[0], why_missing=why[1], conduct=attempt.conduct)
