"""Which runs are trials of which cases. Nothing here writes."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from django.db.models import QuerySet

from evals.datasets.cases import MAX_CASES
from evals.datasets.versions import find_dataset_version
from evals.experiments.schemas import LONGEST_CASE_ID, MAX_TRIALS, NewExperiment, NewVariant
from evals.models import Backfill, Binding, DatasetVersion, Experiment, Variant
from evals.scoring.text import quote
from portal.core.actors import Actor
from portal.core.bulk import in_batches
from portal.core.models import Project
from portal.runs.attributes import attribute_text
from portal.runs.erasure.tombstones import refuse_erased
from portal.runs.filters import RunSelection, filter_runs
from portal.runs.models import StoredRun
from replayproof.common.refusals import Refusal, did_you_mean, not_found


def experiments_of(project: Project) -> QuerySet[Experiment]:
    return Experiment.of(project).select_related("project", "dataset_version__dataset")


def find_experiment(project: Project, experiment_id: str) -> Experiment:
    if found := experiments_of(project).filter(experiment_id=experiment_id).first():
        return found
    hint = did_you_mean(experiment_id, Experiment.of(project).values_list("experiment_id", flat=True))
    raise not_found("experiment with this id", hint.strip() or "List the experiments to find it.")


def variants_of(experiment: Experiment) -> list[Variant]:
    """The baseline first."""
    return list(experiment.variants.order_by("pk"))


def find_variant(experiment: Experiment, name: str) -> Variant:
    variants = {variant.name: variant for variant in variants_of(experiment)}
    if name not in variants:
        raise not_found("variant of this name", f"{experiment.experiment_id} has {', '.join(variants)}.")
    return variants[name]


def backfills_of(experiment: Experiment) -> list[Backfill]:
    """One for each evaluator, in the order given."""
    return list(experiment.backfills.select_related("evaluator").order_by("pk"))


_RUN_COLUMNS = (
    "run_id",
    "revision",
    "replay_id",
    "attributes",
    "duration_ms",
    "input_tokens",
    "output_tokens",
)
_IN_FLIGHT = ("has_root", "occurred_at", "grew_at")
IDS_A_QUERY = 500


@dataclass
class PlannedVariant:
    asked: NewVariant
    attribute: str | None = None
    # Unsaved, and as yet without their variant.
    bindings: list[Binding] = field(default_factory=list)
    without_case: int = 0
    outside_dataset: int = 0
    # The attributes that the runs without a case do have.
    seen: set[str] = field(default_factory=set)

    @property
    def cases(self) -> set[str]:
        return {binding.case_id for binding in self.bindings}

    @property
    def left_out(self) -> list[str]:
        sentences = []
        if self.without_case:
            hint = did_you_mean(self.attribute or "", self.seen - {self.attribute or ""})
            sentences.append(f"{self.without_case:,} run(s) name no case in {self.attribute}.{hint}")
        if self.outside_dataset:
            sentences.append(f"{self.outside_dataset:,} run(s) name a case that the dataset lacks.")
        return sentences


@dataclass(frozen=True)
class PlannedExperiment:
    # None when the cases are to be frozen from the attribute's values.
    dataset: DatasetVersion | None
    cases: set[str]
    variants: list[PlannedVariant]


def plan_bindings(actor: Actor, asked: NewExperiment) -> PlannedExperiment:
    dataset = find_dataset_version(actor.project, **asked.dataset.model_dump()) if asked.dataset else None
    known = set(dataset.items.values_list("case_id", flat=True)) if dataset else None
    variants = [
        _bind_by_ids(actor, each, known)
        if each.runs
        else _bind_by_filter(actor, each, asked.case_attribute, known)
        for each in asked.variants
    ]
    if not any(each.bindings for each in variants):
        why = " ".join(variants[0].left_out) or "No run matches."
        message = f"No run is bound to a case. {why} Check the filters and case_attribute."
        raise Refusal("nothing_bound", message, 422)
    cases = known or {case for each in variants for case in each.cases}
    if len(cases) > MAX_CASES:
        message = f"That is {len(cases):,} cases, and a dataset holds {MAX_CASES:,}. Narrow the filters."
        raise Refusal("too_many_cases", message, 422)
    return PlannedExperiment(dataset, cases, variants)


def _bind_by_filter(
    actor: Actor, asked: NewVariant, attribute: str | None, known: set[str] | None
) -> PlannedVariant:
    wanted = asked.filter or RunSelection()
    runs = filter_runs(actor, wanted)
    if runs[MAX_TRIALS:].exists():
        message = f"{quote(asked.name)} matches more than {MAX_TRIALS:,} runs. Narrow its filter."
        raise Refusal("too_many_runs", message, 422)
    named = asked.case_attribute or attribute
    bound = PlannedVariant(asked, named or ("test" if wanted.replay_id else "case_id"))
    for run in _only_needed_columns(runs).order_by("occurred_at", "pk").iterator():
        case = _case_of(run, bound.attribute)
        if not named and known and case not in known:
            # A case that was made from a run or a test may go by that name instead.
            case = next((each for each in (_case_of(run, "case_id"), run.run_id) if each in known), case)
        if case is None:
            bound.without_case += 1
            bound.seen.update(islice(run.attributes, max(0, 200 - len(bound.seen))))
        elif known is not None and case not in known:
            bound.outside_dataset += 1
        else:
            bound.bindings.append(_binding(actor, run, case))
    return bound


def _bind_by_ids(actor: Actor, asked: NewVariant, known: set[str] | None) -> PlannedVariant:
    given = asked.runs or []
    # People paste trace ids in either case.
    ids = {spelling for each in given for spelling in (each.run_id, each.run_id.lower())}
    runs = {run.run_id: run for run in _runs_by_id(actor, list(ids))}
    refuse_erased(list(runs.values()))
    bound, taken = PlannedVariant(asked), set()
    for each in given:
        if not (run := runs.get(each.run_id) or runs.get(each.run_id.lower())):
            raise not_found(f"run {quote(each.run_id)}", f"Remove it from {quote(asked.name)}, or upload it.")
        if known is not None and each.case_id not in known:
            raise not_found(f"case {quote(each.case_id)} in the dataset", "List its cases to find the id.")
        if run.pk in taken:
            message = f"{quote(asked.name)} names run {quote(each.run_id)} twice. A run is one trial."
            raise Refusal("invalid_argument", message)
        taken.add(run.pk)
        bound.bindings.append(_binding(actor, run, each.case_id))
    return bound


def _runs_by_id(actor: Actor, ids: list[str]) -> Iterator[StoredRun]:
    for batch in in_batches(ids, IDS_A_QUERY):
        yield from _only_needed_columns(StoredRun.of(actor.project).filter(run_id__in=batch))


def _only_needed_columns(runs: QuerySet[StoredRun]) -> QuerySet[StoredRun]:
    return runs.only(*_RUN_COLUMNS, *_IN_FLIGHT, "erased_at")


def _case_of(run: StoredRun, attribute: Any) -> str | None:
    text = attribute_text(run.attributes.get(attribute))
    return text if text and len(text) <= LONGEST_CASE_ID else None


def _binding(actor: Actor, run: StoredRun, case: str) -> Binding:
    # What half a run has used would pass for the whole.
    partial = run.in_flight
    tokens = (
        None
        if partial or None in (run.input_tokens, run.output_tokens)
        else (run.input_tokens or 0) + (run.output_tokens or 0)
    )
    return Binding(
        project=actor.project,
        case_id=case,
        run=run,
        valid=not run.replay_id or run.attributes.get("valid") is not False,
        run_revision=run.revision,
        duration_ms=None if partial else run.duration_ms,
        total_tokens=tokens,
        costed=partial,
    )
