"""Look up an experiment and its variants, and work out which runs a new one would bind to which cases."""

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
from replayproof.common.text import counted

_RUN_COLUMNS = (
    *("run_id", "revision", "replay_id", "attributes", "duration_ms", "input_tokens", "output_tokens"),
    # `in_flight` and `refuse_erased` read these.
    *("has_root", "occurred_at", "grew_at", "erased_at"),
)


def experiments_of(project: Project) -> QuerySet[Experiment]:
    return Experiment.of(project).select_related("project", "dataset_version__dataset")


def find_experiment(project: Project, experiment_id: str) -> Experiment:
    if found := experiments_of(project).filter(experiment_id=experiment_id).first():
        return found
    hint = did_you_mean(experiment_id, Experiment.of(project).values_list("experiment_id", flat=True))
    raise not_found("experiment with this id", hint.strip() or "List the experiments to find it.")


def variants_of(experiment: Experiment) -> list[Variant]:
    """The baseline is first."""
    return list(experiment.variants.order_by("pk"))


def find_variant(experiment: Experiment, name: str) -> Variant:
    variants = {variant.name: variant for variant in variants_of(experiment)}
    if name not in variants:
        raise not_found("variant of this name", f"{experiment.experiment_id} has {', '.join(variants)}.")
    return variants[name]


def backfills_of(experiment: Experiment) -> list[Backfill]:
    return list(experiment.backfills.select_related("evaluator").order_by("pk"))


@dataclass
class PlannedVariant:
    request: NewVariant
    attribute: str | None = None
    bindings: list[Binding] = field(default_factory=list)
    without_case: int = 0
    outside_dataset: int = 0
    # The attribute names of the runs that named no case, to suggest the one that was meant.
    seen: set[str] = field(default_factory=set)

    @property
    def cases(self) -> set[str]:
        return {binding.case_id for binding in self.bindings}

    @property
    def left_out(self) -> list[str]:
        sentences = []
        if self.without_case:
            hint = did_you_mean(self.attribute or "", self.seen - {self.attribute or ""})
            sentences.append(
                f"Left out for naming no case in {self.attribute}: {counted(self.without_case, 'run')}.{hint}"
            )
        if self.outside_dataset:
            runs = counted(self.outside_dataset, "run")
            sentences.append(f"Left out for naming a case that the dataset lacks: {runs}.")
        return sentences


@dataclass(frozen=True)
class PlannedExperiment:
    # None if the cases will be frozen from the values of the case attribute.
    dataset: DatasetVersion | None
    cases: set[str]
    variants: list[PlannedVariant]


def plan_bindings(actor: Actor, request: NewExperiment) -> PlannedExperiment:
    """Match each variant's runs to cases. It writes nothing, so the preview uses it too."""
    dataset = find_dataset_version(actor.project, **request.dataset.model_dump()) if request.dataset else None
    known = set(dataset.items.values_list("case_id", flat=True)) if dataset else None
    variants = [
        _bind_by_ids(actor, each, known)
        if each.runs
        else _bind_by_filter(actor, each, request.case_attribute, known)
        for each in request.variants
    ]
    if not any(each.bindings for each in variants):
        why = " ".join(variants[0].left_out) or "No run matches."
        message = f"No run belongs to any case. {why} Check the filters and case_attribute."
        raise Refusal("nothing_bound", message, 422)
    cases = known or {case for each in variants for case in each.cases}
    if len(cases) > MAX_CASES:
        message = f"That is {len(cases):,} cases, and a dataset holds {MAX_CASES:,}. Narrow the filters."
        raise Refusal("too_many_cases", message, 422)
    return PlannedExperiment(dataset, cases, variants)


def _bind_by_filter(
    actor: Actor, request: NewVariant, attribute: str | None, known: set[str] | None
) -> PlannedVariant:
    wanted = request.filter or RunSelection()
    runs = filter_runs(actor, wanted)
    if runs[MAX_TRIALS:].exists():
        message = f"{quote(request.name)} matches more than {MAX_TRIALS:,} runs. Narrow its filter."
        raise Refusal("too_many_runs", message, 422)
    named = request.case_attribute or attribute
    bound = PlannedVariant(request, named or ("test" if wanted.replay_id else "case_id"))
    for run in runs.only(*_RUN_COLUMNS).order_by("occurred_at", "pk").iterator():
        case = _case_of(run, bound.attribute)
        if not named and known and case not in known:
            # A case that was made from a scene or a run may have that scene's case id or that run's id.
            case = next((each for each in (_case_of(run, "case_id"), run.run_id) if each in known), case)
        if case is None:
            bound.without_case += 1
            bound.seen.update(islice(run.attributes, max(0, 200 - len(bound.seen))))
        elif known is not None and case not in known:
            bound.outside_dataset += 1
        else:
            bound.bindings.append(_binding(actor, run, case))
    return bound


def _bind_by_ids(actor: Actor, request: NewVariant, known: set[str] | None) -> PlannedVariant:
    given = request.runs or []
    # People paste trace ids in either case.
    ids = {spelling for each in given for spelling in (each.run_id, each.run_id.lower())}
    stored = StoredRun.of(actor.project).only(*_RUN_COLUMNS)
    runs = {run.run_id: run for batch in in_batches(ids) for run in stored.filter(run_id__in=batch)}
    refuse_erased(list(runs.values()))
    bound, taken = PlannedVariant(request), set()
    for each in given:
        if not (run := runs.get(each.run_id) or runs.get(each.run_id.lower())):
            raise not_found(
                f"run {quote(each.run_id)}", f"Remove it from {quote(request.name)}, or upload it."
            )
        if known is not None and each.case_id not in known:
            raise not_found(f"case {quote(each.case_id)} in the dataset", "List its cases to find the id.")
        if run.pk in taken:
            message = f"{quote(request.name)} names run {quote(each.run_id)} twice. A run is one trial."
            raise Refusal("invalid_argument", message)
        taken.add(run.pk)
        bound.bindings.append(_binding(actor, run, each.case_id))
    return bound


def _case_of(run: StoredRun, attribute: Any) -> str | None:
    text = attribute_text(run.attributes.get(attribute))
    return text if text and len(text) <= LONGEST_CASE_ID else None


def _binding(actor: Actor, run: StoredRun, case: str) -> Binding:
    # A run that is still going has no figures, because its usage so far would look like its total.
    partial, tokens = run.in_flight, None
    if not partial and run.input_tokens is not None and run.output_tokens is not None:
        tokens = run.input_tokens + run.output_tokens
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
