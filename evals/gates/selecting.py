"""The runs that a candidate or a baseline stands for."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from django.db.models import Q, QuerySet, Sum
from django.db.models.lookups import Exact, IsNull

from evals.experiments.attempts import attempts_of, erased_before_binding
from evals.experiments.finding import find_experiment, find_variant
from evals.experiments.outcomes import case_ids
from evals.gates.schemas import ProductionRuns, Selection
from evals.gates.sources import ERASED, MOST_RUNS, Unit, sources, within_limit
from evals.models import BackfillBatch, EvaluatorVersion, Result
from evals.results.conduct import recorded_conduct, recorded_faults
from evals.results.freshness import NEWEST
from evals.scoring.gates.evidence import Side
from evals.scoring.verdict import Conduct
from portal.core.actors import Actor
from portal.core.models import Project
from portal.core.pages.template_tags import phrase
from portal.runs.attributes import AttributeText, attribute_text
from portal.runs.erasure.tombstones import tombstones_that_may_match
from portal.runs.filters import RunFilter, RunSelection, filter_runs
from portal.runs.models import ExpiredRuns, StoredRun, Tombstone
from portal.runs.unanswered import runs_without_an_end

_BULKY = ("span_keys", "input", "output", "attributes")
_UNATTRIBUTED = (
    "The run has no root span, which may have held the attributes that select it. "
    "Record those on the resource, or give a window that leaves the run out."
)


def require_existing(project: Project, wanted: Selection) -> None:
    if wanted.replay_id:
        sources.find_replay(project, wanted.replay_id)
    elif wanted.experiment_id and wanted.variant:
        find_variant(find_experiment(project, wanted.experiment_id), wanted.variant)


def select(actor: Actor, wanted: Selection) -> tuple[Side, list[Unit]]:
    if wanted.replay_id:
        side, units = sources.replay(actor.project, wanted.replay_id)
    elif wanted.production is not None:
        side, units = _production(actor, wanted.production)
    else:
        assert wanted.experiment_id and wanted.variant
        side, units = _variant(actor, wanted.experiment_id, wanted.variant)
    within_limit(len(units))
    side.selection = wanted.model_dump(mode="json", exclude_none=True)
    return side, units


def _production(actor: Actor, wanted: ProductionRuns) -> tuple[Side, list[Unit]]:
    runs = filter_runs(actor, wanted.run_filter)
    if moved := _moved_out(actor.project, wanted):
        earlier = wanted.model_copy(update={"start": None}).run_filter
        runs = filter_runs(actor, earlier).filter(Q(occurred_at__gte=wanted.start) | Q(pk__in=moved))
    runs = runs.defer(*_BULKY).order_by("occurred_at", "pk")
    rows = list(runs[: MOST_RUNS + 1])
    within_limit(len(rows))
    faults = recorded_faults(runs)
    units = [Unit(case=run.conversation_id, run=run, conduct=recorded_conduct(run, faults)) for run in rows]
    given = wanted.model_dump(mode="json", exclude_none=True)
    parts = [f"{name} = {phrase(value)}" for name, value in given.pop("attributes", {}).items()]
    parts += [f"{name} {value}" for name, value in given.items()]
    side = Side(kind="production", title=", ".join(["Production", *parts]), selection={})
    units += _unattributed(_that_may_fit(actor, wanted.run_filter), units) if wanted.attributes else []
    return side, units + _erased(actor.project, wanted, len(units))


def _that_may_fit(actor: Actor, wanted: RunFilter) -> QuerySet[StoredRun]:
    """Runs with no root span, and no attribute that rules them out."""
    runs = filter_runs(actor, wanted.model_copy(update={"attributes": None})).filter(has_root=False)
    for key, value in (wanted.attributes or {}).items():
        given = AttributeText(key)
        runs = runs.filter(Q(Exact(given, attribute_text(value))) | Q(IsNull(given, True)))
    return runs


def _unattributed(runs: QuerySet[StoredRun], selected: Sequence[Unit]) -> list[Unit]:
    """A run that is killed loses its root span's attributes, and must not leave its release that way."""
    rows = list(runs.defer(*_BULKY).order_by("occurred_at", "pk")[: MOST_RUNS + 1])
    within_limit(len(rows))
    counted = {unit.run.pk for unit in selected if unit.run}
    lost = runs_without_an_end([row for row in rows if row.pk not in counted])
    conduct = Conduct(unfinished=_UNATTRIBUTED)
    return [
        Unit(case=run.conversation_id, run=run, conduct=conduct, may_not_belong=True)
        for run in rows
        if run.pk in lost
    ]


def _moved_out(project: Project, wanted: ProductionRuns) -> list[int]:
    """Runs that were scored in the window, until a late span that began earlier moved them before it."""
    if not wanted.start:
        return []
    versions = EvaluatorVersion.of(project).values("pk")
    scored = Result.of(project).filter(NEWEST, evaluator__in=versions, **wanted.lookups("occurred_at"))
    return list(scored.filter(run__occurred_at__lt=wanted.start).values_list("run", flat=True).distinct())


def _erased(project: Project, wanted: ProductionRuns, others: int) -> list[Unit]:
    tombstones = StoredRun.production(project).filter(**wanted.lookups("occurred_at")).exclude(erased_at=None)
    tombstones = tombstones_that_may_match(tombstones, wanted.attributes)
    expired = ExpiredRuns.overlapping(project, wanted.start, wanted.end)
    count = tombstones.count() + expired.aggregate(runs=Sum("runs", default=0))["runs"]
    within_limit(others + count, erased=count)
    silent = set(Tombstone.objects.filter(run__in=tombstones, unanswered=True).values_list("run", flat=True))
    units = [
        Unit(
            case=run.conversation_id,
            run=run,
            conduct=Conduct(crashed=run.failed or run.pk in silent, unfinished=ERASED),
        )
        for run in tombstones.defer(*_BULKY).order_by("occurred_at", "pk")
    ]
    endings = [group.failed for group in expired.order_by("pk") for _ in range(group.runs)]
    units += [
        Unit(case=f"Expired run {number}", expired=True, conduct=Conduct(crashed=failed, unfinished=ERASED))
        for number, failed in enumerate(endings, 1)
    ]
    return [
        replace(unit, calls_lost=True, may_not_belong=bool(wanted.attributes or wanted.tool))
        for unit in units
    ]


def _variant(actor: Actor, experiment_id: str, name: str) -> tuple[Side, list[Unit]]:
    experiment = find_experiment(actor.project, experiment_id)
    scoring = BackfillBatch.objects.filter(backfill__in=experiment.backfills.all(), finished_at=None)
    title = f"Variant {name} of the experiment {experiment_id}"
    side = Side(kind="experiment", title=title, selection={}, running=scoring.exists())
    variant = find_variant(experiment, name)
    bindings = variant.bindings.select_related("run").order_by("case_id", "pk")
    within_limit(bindings.count())
    attempts = attempts_of(variant, experiment.created_at)
    conducts = {each.binding.pk: each.conduct for each in attempts if each.binding}
    units = [
        Unit(case=each.case_id, run=each.run, conduct=conducts[each.pk])
        for each in bindings.defer(*(f"run__{column}" for column in _BULKY))
    ]
    for unit in units:
        if unit.erased:
            unit.conduct, unit.calls_lost = replace(unit.conduct, unfinished=ERASED), True
    sources.describe_trials(actor.project, side, units)
    units += [Unit(case=each.case_id, conduct=each.conduct) for each in attempts if not each.binding]
    unbound = set(case_ids(experiment.dataset_version)) - {unit.case for unit in units}
    absent = Conduct(unfinished="No run is bound to the case.")
    units += [Unit(case=case, conduct=absent) for case in sorted(unbound)]
    if variant.filter is not None and not variant.filter.get("replay_id"):
        rootless = _that_may_fit(actor, RunSelection.model_validate(variant.filter))
        units += _unattributed(rootless.filter(occurred_at__lte=experiment.created_at), units)
    lost = erased_before_binding(variant, experiment.created_at).defer(*_BULKY).order_by("pk")
    erased: dict[str, Any] = {
        "conduct": Conduct(unfinished=ERASED),
        "calls_lost": True,
        "may_not_belong": True,
    }
    return side, units + [
        Unit(case=f"Erased run {run.run_id}", run=run, **erased) for run in lost[: MOST_RUNS + 1]
    ]
