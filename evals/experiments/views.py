from dataclasses import dataclass
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from evals.backfills.views import backfill_problems
from evals.experiments.finding import backfills_of, find_experiment
from evals.experiments.forms import ExperimentForm
from evals.experiments.grid import chosen_evaluator
from evals.experiments.operations import CancelExperiment, CreateExperiment
from evals.experiments.queries import GetExperiment, ListBindings, ListCases, ListExperiments
from evals.experiments.requests import BindingQuery, CaseQuery
from evals.experiments.schemas import Comparison, MetricView, Report
from evals.models import EvaluatorVersion
from portal.core.actors import Actor
from portal.core.pages.forms import WritePage
from portal.core.pages.routes import page_url, query_for
from portal.core.pagination import Paged
from portal.core.registry.invoke import read


@dataclass(frozen=True)
class Row:
    """A variant under one evaluator."""

    name: str
    metric: MetricView
    comparison: Comparison | None

    @property
    def verdicts(self) -> int:
        return self.metric.passed + (self.metric.failed or 0)

    @property
    def marks(self) -> list[float] | None:
        """The interval's start, the mean and its end, in percent of the chart's width."""
        mean, interval = self.metric.mean, self.metric.interval
        if mean is None or interval is None:
            return None
        return [round(100 * each, 2) for each in (interval.low, mean, interval.high)]


def experiments(request: HttpRequest, actor: Actor) -> HttpResponse:
    listing = read(ListExperiments(), actor, query_for(Paged, request))
    running = any(each.status == "running" for each in listing.experiments)
    return render(request, "experiments/experiments.html", {"listing": listing, "running": running})


def experiment(request: HttpRequest, actor: Actor, experiment_id: str) -> HttpResponse:
    named = {"experiment_id": experiment_id}
    report = read(GetExperiment(), actor, named)
    query = query_for(CaseQuery, request) | named
    grid = read(ListCases(), actor, query)
    found = find_experiment(actor.project, experiment_id)
    version = chosen_evaluator(found, query.get("evaluator"))
    context: dict[str, Any] = {
        "report": report,
        "running": report.status == "running",
        "version": version,
        "versions": [backfill.evaluator for backfill in backfills_of(found)],
        "rows": _rows(report, version),
        "grid": grid,
        "shortfalls": [
            backfill_problems(actor, each) for each in report.backfills if each.outcome != "complete"
        ],
    }
    return render(request, "experiments/experiment.html", context)


def _rows(report: Report, version: EvaluatorVersion) -> list[Row]:
    compared = {
        each.variant: each for each in report.comparisons if each.evaluator.model_dump() == version.ref
    }
    return [
        Row(variant.name, metric, compared.get(variant.name))
        for variant in report.variants
        for metric in variant.metrics
        if metric.evaluator.model_dump() == version.ref
    ]


def bindings(request: HttpRequest, actor: Actor, experiment_id: str) -> HttpResponse:
    listing = read(ListBindings(), actor, query_for(BindingQuery, request) | {"experiment_id": experiment_id})
    return render(request, "experiments/bindings.html", {"listing": listing, "experiment_id": experiment_id})


def create_experiment(request: HttpRequest, actor: Actor) -> HttpResponse:
    return WritePage(
        request=request,
        actor=actor,
        operation=CreateExperiment(),
        title="New experiment",
        button="Start it",
        back=page_url(actor, "experiments"),
        done=lambda report: redirect(page_url(actor, "experiment", report.experiment_id)),
        form_template="experiments/form.html",
        confirm_template="evaluators/confirm.html",
    ).with_form(ExperimentForm(actor, request.POST or None, initial={"dataset": request.GET.get("dataset")}))


def cancel_experiment(request: HttpRequest, actor: Actor, experiment_id: str) -> HttpResponse:
    return WritePage(
        request=request,
        actor=actor,
        operation=CancelExperiment(),
        title="Stop the experiment",
        button="Stop it",
        back=page_url(actor, "experiment", experiment_id),
    ).without_form({"experiment_id": experiment_id})
