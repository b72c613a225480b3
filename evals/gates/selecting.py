"""The runs that a candidate or a baseline stands for."""

from evals.experiments.finding import find_experiment, find_variant
from evals.experiments.outcomes import case_ids
from evals.gates.schemas import ProductionRuns, Selection
from evals.gates.sources import MOST_RUNS, Unit, sources, within_limit
from evals.models import BackfillBatch
from evals.scoring.gates.evidence import Side
from portal.core.actors import Actor
from portal.core.models import Project
from portal.core.pages.wording import phrase
from portal.runs.filters import filter_runs
from portal.runs.models import StoredRun

_BULKY = ("span_keys", "input", "output", "attributes")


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
    within_limit(units)
    side.selection = wanted.model_dump(mode="json", exclude_none=True)
    return side, units


def _production(actor: Actor, wanted: ProductionRuns) -> tuple[Side, list[Unit]]:
    runs = filter_runs(actor, wanted.run_filter).defer(*_BULKY).order_by("occurred_at", "pk")
    given = wanted.model_dump(mode="json", exclude_none=True)
    parts = [f"{name} = {phrase(value)}" for name, value in given.pop("attributes", {}).items()]
    parts += [f"{name} {value}" for name, value in given.items()]
    side = Side(kind="production", title=", ".join(["Production", *parts]), selection={})
    return side, [_recorded(run.conversation_id, run) for run in runs[: MOST_RUNS + 1]]


def _variant(actor: Actor, experiment_id: str, name: str) -> tuple[Side, list[Unit]]:
    experiment = find_experiment(actor.project, experiment_id)
    scoring = BackfillBatch.objects.filter(backfill__in=experiment.backfills.all(), finished_at=None)
    title = f"Variant {name} of the experiment {experiment_id}"
    side = Side(kind="experiment", title=title, selection={}, running=scoring.exists())
    bindings = find_variant(experiment, name).bindings.select_related("run").order_by("case_id", "pk")
    bindings = bindings.defer(*(f"run__{column}" for column in _BULKY))
    units = [_recorded(each.case_id, each.run) for each in bindings[: MOST_RUNS + 1]]
    sources.describe_trials(actor.project, side, units)
    unbound = set(case_ids(experiment.dataset_version)) - {unit.case for unit in units}
    absent = [Unit(case=case, void="No run is bound to the case.", graded=None) for case in sorted(unbound)]
    return side, units + absent


def _recorded(case: str, run: StoredRun) -> Unit:
    return Unit(case=case, run=run, void="The run's spans are still arriving." if run.in_flight else None)
