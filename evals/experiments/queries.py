"""The reads on experiments: the report, and the lists of experiments, bindings and cases."""

from pydantic import BaseModel

from evals.experiments.bindings import find_experiment, find_variant
from evals.experiments.report import (
    experiment_report,
    experiment_summary,
    experiments_with_status,
    page_of_cases,
)
from evals.experiments.schemas import (
    BindingQuery,
    BindingView,
    ExperimentCaseQuery,
    ExperimentCaseView,
    ExperimentRef,
    ExperimentReport,
    ExperimentSummary,
)
from evals.experiments.trials import TrialConduct, conduct_of, conduct_of_bindings
from evals.models import Binding
from portal.core.actors import Actor
from portal.core.pagination import Paged, Pagination, page_of
from portal.core.registry.operation import Read, register
from portal.core.scopes import Scope
from portal.runs.links import run_path

# A case's id can be the value of any run attribute, so reading it needs the scope for traces too.
READ_CASE_IDS = (Scope.EVALS_READ, Scope.TRACES_READ)


@register
class GetExperiment(Read[ExperimentRef, ExperimentReport]):
    """Read an experiment's report: each variant's figures, and how each differs from the first."""

    name = "get_experiment"
    route = "/evaluation/experiments/{experiment_id}"
    command = "evals experiments get"
    scopes = (Scope.EVALS_READ,)

    def read(self, actor: Actor, arguments: ExperimentRef) -> ExperimentReport:
        return experiment_report(actor, find_experiment(actor.project, arguments.experiment_id))


class Experiments(BaseModel):
    experiments: list[ExperimentSummary]
    pagination: Pagination


@register
class ListExperiments(Read[Paged, Experiments]):
    """List experiments, newest first."""

    name = "list_experiments"
    route = "/evaluation/experiments"
    command = "evals experiments list"
    scopes = (Scope.EVALS_READ,)
    columns = ("experiment_id", "status", "dataset.dataset_id", "cases", "variant_names", "created_at")

    def read(self, actor: Actor, arguments: Paged) -> Experiments:
        rows, pagination = page_of(experiments_with_status(actor.project), actor, arguments)
        return Experiments(
            experiments=[experiment_summary(actor, row) for row in rows], pagination=pagination
        )


class Bindings(BaseModel):
    bindings: list[BindingView]
    pagination: Pagination


@register
class ListBindings(Read[BindingQuery, Bindings]):
    """List which run is a trial of which case. This was fixed when the experiment was confirmed."""

    name = "list_experiment_bindings"
    route = "/evaluation/experiments/{experiment_id}/bindings"
    command = "evals experiments bindings"
    scopes = READ_CASE_IDS
    columns = ("variant", "case_id", "run_id", "valid", "crashed", "latency_ms", "cost_usd")

    def read(self, actor: Actor, arguments: BindingQuery) -> Bindings:
        experiment = find_experiment(actor.project, arguments.experiment_id)
        found = Binding.of(actor.project).filter(variant__experiment=experiment)
        if arguments.variant:
            found = found.filter(variant=find_variant(experiment, arguments.variant))
        if arguments.case_id:
            found = found.filter(case_id=arguments.case_id)
        found = found.select_related("variant", "run").defer("run__span_keys")
        rows, pagination = page_of(found, actor, arguments)
        trials = conduct_of_bindings(found.filter(pk__in=[row.pk for row in rows]), experiment.created_at)
        return Bindings(bindings=[_binding(actor, row, trials) for row in rows], pagination=pagination)


def _binding(actor: Actor, row: Binding, trials: TrialConduct) -> BindingView:
    conduct = conduct_of(row, trials)
    derived = {
        "valid": row.valid or not row.run.replay_id,
        "crashed": conduct.crashed,
        "unfinished": conduct.unfinished,
        "variant": row.variant.name,
        "run_id": row.run.run_id,
        "latency_ms": row.duration_ms,
        "proof_url": actor.base_url + run_path(actor.project, row.run.run_id),
    }
    return BindingView.model_validate(vars(row) | derived)


class ExperimentCases(BaseModel):
    cases: list[ExperimentCaseView]
    pagination: Pagination


@register
class ListExperimentCases(Read[ExperimentCaseQuery, ExperimentCases]):
    """List an experiment's cases with each variant's scores, regressions first."""

    name = "list_experiment_cases"
    route = "/evaluation/experiments/{experiment_id}/cases"
    command = "evals experiments cases"
    scopes = READ_CASE_IDS
    columns = ("case_id", "change", "difference", "compared", "proof_url")

    def read(self, actor: Actor, arguments: ExperimentCaseQuery) -> ExperimentCases:
        experiment = find_experiment(actor.project, arguments.experiment_id)
        cases, pagination = page_of_cases(actor, experiment, arguments)
        return ExperimentCases(cases=cases, pagination=pagination)
