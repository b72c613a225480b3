"""Load a variant's trials, with whether the agent worked in each and its score or the reason for none."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from django.db.models import Q, QuerySet
from django.utils import timezone

from evals.experiments.bindings import find_experiment, find_variant
from evals.models import (
    BackfillBatch,
    Binding,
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
from evals.results.subjects import recorded_conduct, recorded_faults
from evals.scoring.kinds import SubjectKind
from evals.scoring.scorer import Expectation, attribute_of
from evals.scoring.verdict import Conduct, Verdict
from portal.core.models import Project
from portal.runs.erasure.tombstones import tombstones_that_may_match
from portal.runs.filters import RunSelection
from portal.runs.models import TOOL_SEPARATOR, StoredRun, Tombstone

_RUN_COLUMNS = (
    "run_id",
    "revision",
    "replay_id",
    "erased_at",
    "status",
    "has_root",
    "occurred_at",
    "grew_at",
    "tool_list",
)

NO_RUN = "no_run", "No run is bound to the case."
CRASHED = "crashed", "The agent crashed or never answered, which earns no score and fails the trial."
INVALID = "invalid_trial", "The replay could not carry out the trial, so it earns no score."
UNFINISHED = "unfinished"
REFUSED = "refused"
HIDDEN = "hidden", "Hidden until you have done your part in a blind queue."
PENDING = "pending", "The workers have not scored it yet."
ERASED = "erased", "The run was erased with no score. Its page says when and why."
NOT_SCORED = "not_scored", "This evaluator version has not scored it."
# With these, the evaluator has not tried. Pages show them as “Not scored”, and the others as “No verdict”.
NOT_SCORED_CODES = (NO_RUN[0], PENDING[0], NOT_SCORED[0], REFUSED)


@dataclass(frozen=True, slots=True)
class VariantTrial:
    case_id: str
    conduct: Conduct
    # None for a replay's trial that left no run to bind.
    binding: Binding | None = None
    unsealed: bool = False

    @property
    def is_from_replay(self) -> bool:
        return self.binding is None or self.binding.run.replay_id is not None


@dataclass
class TrialConduct:
    """How the replay trials behind some bound runs ended."""

    # By the primary key of the trial's run.
    bound: dict[int, Conduct] = field(default_factory=dict)
    # The trials that had no run to bind, each with the key of a bound run of its scene, which gives its case.
    unbound: list[tuple[int, Conduct]] = field(default_factory=list)
    # The keys of the bound runs whose trials ran unsealed.
    unsealed: set[int] = field(default_factory=set)


class _ExperimentSources:
    """What experiments need to know about replays. `replays` fills it in, since `evals` is below it."""

    # How the trials behind these runs ended, for an experiment that bound them at this time.
    trial_conduct: Callable[[QuerySet[StoredRun], datetime], TrialConduct]
    # The newest replays' names, by id.
    replay_choices: Callable[[Project], dict[str, str]]


sources = _ExperimentSources()


def trials_of(variant: Variant, bound_at: datetime) -> list[VariantTrial]:
    bindings = Binding.across_projects.filter(variant=variant)
    trials = conduct_of_bindings(bindings, bound_at)
    columns = [column.name for column in Binding._meta.fields]
    columns += [f"run__{name}" for name in _RUN_COLUMNS]
    rows = bindings.select_related("run").only(*columns).order_by("pk")
    attempts = [
        VariantTrial(each.case_id, conduct_of(each, trials), each, each.run_id in trials.unsealed)
        for each in rows.iterator()
    ]
    if variant.filter and variant.filter.get("replay_id"):
        cases = {each.binding.run_id: each.case_id for each in attempts if each.binding}
        attempts += [VariantTrial(cases[run], conduct) for run, conduct in trials.unbound]
    return attempts


def conduct_of_bindings(bindings: QuerySet[Binding], bound_at: datetime) -> TrialConduct:
    """How these bindings' runs ended. A production run is in `bound` only if something went wrong in it."""
    runs = StoredRun.across_projects.filter(pk__in=bindings.values("run"))
    trials = sources.trial_conduct(runs, bound_at)
    trials.bound |= faults_of_bound_runs(runs.filter(replay_id=None, erased_at=None))
    return trials


def conduct_of(binding: Binding, trials: TrialConduct) -> Conduct:
    run = binding.run
    if run.replay_id and run.pk in trials.bound:
        return trials.bound[run.pk]
    if run.erased_at and not binding.valid:
        return Conduct(crashed=True)
    return recorded_conduct(run, trials.bound)


def faults_of_bound_runs(runs: QuerySet[StoredRun]) -> dict[int, Conduct]:
    # A trace without text cannot show an answer, so any model or tool call counts as one.
    no_calls = Q(tool_list=None) | Q(tool_list=TOOL_SEPARATOR)
    idle = runs.filter(no_calls, input=None, output=None, model_calls=0).values_list("pk", flat=True)
    return recorded_faults(runs) | dict.fromkeys(idle, Conduct(crashed=True))


def trials_cut_short(rows: Sequence[StoredRun]) -> set[int]:
    """The keys of the runs that are replay trials which did not finish. Only a zero counts for them."""
    if not (trials := [row.pk for row in rows if row.replay_id]):
        return set()
    found = sources.trial_conduct(StoredRun.across_projects.filter(pk__in=trials), timezone.now())
    return {pk for pk, conduct in found.bound.items() if not conduct.ran_to_its_end}


def erased_before_binding(variant: Variant, bound_at: datetime) -> QuerySet[StoredRun]:
    """The runs in the variant's window that were erased before it was bound, and so may have been its own."""
    if variant.filter is None or variant.filter.get("replay_id"):
        return StoredRun.across_projects.none()
    wanted = RunSelection.model_validate(variant.filter)
    runs = StoredRun.across_projects.filter(
        project=variant.project_id, replay_id=None, erased_at__lte=bound_at, **wanted.lookups("occurred_at")
    )
    if wanted.run_ids:
        runs = runs.filter(run_id__in={*wanted.run_ids, *map(str.lower, wanted.run_ids)})
    # Retention does not count: it removes runs by age whatever they scored, so it cannot favour a variant.
    on_request = Tombstone.objects.exclude(erasure=None).values("run")
    return tombstones_that_may_match(runs.filter(pk__in=on_request), wanted.attributes)


@dataclass(frozen=True, slots=True)
class TrialScore:
    case_id: str
    run_id: str | None = None
    result_id: int | None = None
    value: float | None = None
    # These two are set exactly when `value` is None.
    missing_code: str | None = None
    why_missing: str | None = None
    # What the evaluator reads has changed since the run was scored.
    stale: bool = False
    conduct: Conduct = field(default_factory=Conduct)

    @property
    def crashed(self) -> bool:
        return self.conduct.crashed

    @property
    def not_scored(self) -> bool:
        return self.missing_code in NOT_SCORED_CODES

    @property
    def verdict(self) -> Verdict:
        return self.conduct.verdict([None if self.value is None else self.value == 1])

    @property
    def counted(self) -> float | None:
        """The score to use in a comparison. A crash counts as 0, although it has no score."""
        return 0.0 if self.value is None and self.verdict == "failed" else self.value


def case_ids(dataset: DatasetVersion) -> list[str]:
    return sorted(DatasetItem.across_projects.filter(version=dataset).values_list("case_id", flat=True))


def expectations(dataset: DatasetVersion, evaluator: EvaluatorVersion) -> dict[str, Expectation]:
    """What each case expects, by case id. Empty if the evaluator compares with nothing of a case."""
    if not (parts := [attribute_of(part) for part in evaluator.scorer.expects]):
        return {}
    items = DatasetItem.across_projects.filter(version=dataset).values("case_id", *parts)
    return {item.pop("case_id"): Expectation(**item) for item in items}


def expectation_digests(dataset: DatasetVersion, evaluator: EvaluatorVersion) -> dict[str, str]:
    """Each case's expectation as a digest. An erased case keeps the one that its results have."""
    digests = {case: each.digest for case, each in expectations(dataset, evaluator).items()}
    if digests and dataset.frozen_hash:
        erased = dataset.items.exclude(erasure=None).values_list("case_id", "expectation_digests")
        digests |= {case: old[evaluator.handle] for case, old in erased if old and evaluator.handle in old}
    return digests


def variant_scores(
    project: Project, experiment_id: str, variant: str, evaluator: EvaluatorVersion
) -> list[TrialScore]:
    """One entry for each trial of the variant, and one for each case without a trial, ordered by case."""
    experiment = find_experiment(project, experiment_id)
    found = find_variant(experiment, variant)
    trials = trials_of(found, experiment.created_at)
    return ExperimentScores(experiment, evaluator, None).outcomes(found, trials)


class ExperimentScores:
    def __init__(self, experiment: Experiment, evaluator: EvaluatorVersion, hidden: Hidden) -> None:
        self._evaluator, self._hidden = evaluator, hidden
        self._cases = case_ids(experiment.dataset_version)
        self._digests = expectation_digests(experiment.dataset_version, evaluator)
        # Batches are read before results, so that a result which arrives in between is not called refused.
        batches = BackfillBatch.objects.filter(backfill__in=experiment.backfills.filter(evaluator=evaluator))
        refusal = batches.exclude(refusal=None).order_by("pk").values_list("refusal", flat=True).first()
        unscored = (REFUSED, refusal) if refusal else NOT_SCORED
        self._unscored = PENDING if batches.filter(finished_at=None).exists() else unscored

    def outcomes(self, variant: Variant, attempts: Sequence[VariantTrial]) -> list[TrialScore]:
        runs = variant.bindings.values("run")
        about_runs = {"evaluator": self._evaluator, "subject_kind": SubjectKind.RUN, "run__in": runs}
        unmeasurable = Unmeasurable.across_projects.filter(**about_runs)
        misses: dict[Any, tuple[str, str]] = {
            (run, digest): (code, reason)
            for run, digest, code, reason in unmeasurable.values_list("run", "expectation", "code", "reason")
        }
        # The checks are bulky, and matter only where a trial was cut short.
        checks = ["checks"] if any(each.conduct.unfinished for each in attempts) else []
        stored = Result.across_projects.filter(NEWEST, **about_runs).annotate(stale=STALE)
        columns = ("run", "expectation", "pk", "numeric_value", "stale", *checks)
        results = {(row["run"], row["expectation"]): row for row in stored.values(*columns)}
        blind: set[int] = set()
        if self._hidden is not None:
            covered = StoredRun.across_projects.filter(is_hidden_run(self._hidden), pk__in=runs)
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
                outcomes.append(_missing(attempt, _why_no_score_counts(attempt) or why))
        bound = {outcome.case_id for outcome in outcomes}
        outcomes += [
            _missing(VariantTrial(case, Conduct()), NO_RUN) for case in self._cases if case not in bound
        ]
        return sorted(outcomes, key=lambda outcome: outcome.case_id)

    def _scored(self, attempt: VariantTrial, result: dict[str, Any]) -> TrialScore:
        assert attempt.binding
        run, conduct = attempt.binding.run, attempt.conduct
        value = conduct.earned(result["numeric_value"])
        if value is not None and run.replay_id and conduct.unfinished and not conduct.crashed:
            held = [check["held"] for check in result["checks"]]
            scorer = self._evaluator.scorer
            if not scorer.fails_for_good(held, run.tool_names or (), answers_count=attempt.binding.valid):
                value = None
        if value is None:
            return _missing(attempt, _why_no_score_counts(attempt) or NOT_SCORED)
        return TrialScore(
            attempt.case_id, run.run_id, result["pk"], value, stale=result["stale"], conduct=conduct
        )


def _why_no_score_counts(attempt: VariantTrial) -> tuple[str, str] | None:
    if attempt.conduct.crashed:
        return CRASHED
    if attempt.conduct.unfinished is None:
        return None
    invalid = attempt.binding and not attempt.binding.valid
    return INVALID if invalid else (UNFINISHED, attempt.conduct.unfinished)


def _missing(attempt: VariantTrial, why: tuple[str, str]) -> TrialScore:
    run_id = attempt.binding.run.run_id if attempt.binding else None
    return TrialScore(
        attempt.case_id, run_id, missing_code=why[0], why_missing=why[1], conduct=attempt.conduct
    )
