"""What each trial of a variant scored, or why it has no score. This reads results and never makes one."""

from dataclasses import dataclass

from evals.blinding import Hidden, covered_runs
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
from evals.scoring.expectation import Expectation, attribute_of
from evals.scoring.kinds import SubjectKind
from portal.core.models import Project
from portal.runs.models import StoredRun

NO_RUN = "no_run", "No run is bound to the case."
INVALID = "invalid_trial", "The replay could not carry out the trial, so it says nothing about the agent."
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
    # The revision of the run that was scored, and whether it has grown since.
    revision: int | None = None
    stale: bool = False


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


def variant_runs(project: Project, experiment_id: str, variant: str) -> list[tuple[str, StoredRun | None]]:
    """By case, with None for a case that has no run, and for each invalid trial."""
    experiment = find_experiment(project, experiment_id)
    bindings = find_variant(experiment, variant).bindings.select_related("run").defer("run__span_keys")
    runs = [(each.case_id, each.run if each.valid else None) for each in bindings.order_by("pk")]
    bound = {case for case, _ in runs}
    runs += [(case, None) for case in case_ids(experiment.dataset_version) if case not in bound]
    return sorted(runs, key=lambda pair: pair[0])


def variant_outcomes(
    project: Project, experiment_id: str, variant: str, evaluator: EvaluatorVersion, hidden: Hidden = None
) -> list[Outcome]:
    """By case: one for each bound run, and one for each case with none."""
    experiment = find_experiment(project, experiment_id)
    return Scores(experiment, evaluator, hidden).outcomes(find_variant(experiment, variant))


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

    def outcomes(self, variant: Variant) -> list[Outcome]:
        bindings = variant.bindings.order_by("pk")
        about = {"evaluator": self._evaluator, "subject_kind": SubjectKind.RUN}
        about_runs = about | {"run__in": bindings.values("run")}
        misses = {
            (run, digest): (code, reason)
            for run, digest, code, reason in Unmeasurable.across_projects.filter(**about_runs).values_list(
                "run", "expectation", "code", "reason"
            )
        }
        results = {
            (run, digest): rest
            for run, digest, *rest in Result.across_projects.filter(**about_runs).values_list(
                "run", "expectation", "pk", "numeric_value", "revision_total"
            )
        }
        blind: set[int] = set()
        if self._hidden is not None:
            covered = StoredRun.across_projects.filter(
                covered_runs(self._hidden), pk__in=bindings.values("run")
            )
            blind = set(covered.values_list("pk", flat=True))
        outcomes = []
        for case, run, run_id, now, valid, erased in bindings.values_list(
            "case_id", "run", "run__run_id", "run__revision", "valid", "run__erased_at"
        ):
            key = run, self._digests.get(case, "")
            withheld = INVALID if not valid else HIDDEN if run in blind else None
            if key in results and not withheld:
                pk, value, seen = results[key]
                outcomes.append(Outcome(case, run_id, pk, value, revision=seen, stale=seen != now))
            else:
                why = ERASED if erased else misses.get(key) or self._unscored
                outcomes.append(_missing(case, run_id, withheld or why))
        bound = {outcome.case_id for outcome in outcomes}
        outcomes += [_missing(case, None, NO_RUN) for case in self._cases if case not in bound]
        return sorted(outcomes, key=lambda outcome: outcome.case_id)


def _missing(case: str, run_id: str | None, why: tuple[str, str]) -> Outcome:
    return Outcome(case, run_id, missing_code=why[0], why_missing=why[1])
