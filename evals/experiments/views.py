"""The pages that list and create experiments, show a report, and show two runs of a case side by side."""

from dataclasses import dataclass
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from evals.backfills.views import backfill_problems
from evals.experiments.bindings import backfills_of, find_experiment, find_variant
from evals.experiments.forms import ExperimentForm
from evals.experiments.operations import CancelExperiment, CreateExperiment
from evals.experiments.queries import GetExperiment, ListBindings, ListExperimentCases, ListExperiments
from evals.experiments.report import case_view, chosen_evaluator, trials_by_case
from evals.experiments.schemas import (
    BindingQuery,
    ExperimentCaseId,
    ExperimentCaseQuery,
    ExperimentCaseView,
    ExperimentRef,
    ExperimentReport,
    ExperimentTrialView,
    VariantComparison,
    VariantMetric,
)
from evals.experiments.trials import NOT_SCORED_CODES, expectation_digests
from evals.models import EvaluatorVersion
from evals.results.freshness import STALE
from evals.results.storage import stored_results
from evals.scoring.kinds import SubjectKind
from portal.core.actors import Actor
from portal.core.pages.forms import WritePage
from portal.core.pages.routes import page_url, query_for
from portal.core.pagination import Paged
from portal.core.registry.arguments import Name, parse_arguments
from portal.core.registry.invoke import read
from portal.runs.dialogue import dialogue, other_errors
from portal.runs.erasure.tombstones import erasure_notice
from portal.runs.filters import Text
from portal.runs.links import run_path
from portal.runs.storage import at_revision, find_run, load_run
from replayproof.common.refusals import not_found

MOST_ENTRIES = 200

# A variant's name, and one of its trials.
ChosenTrial = tuple[str, ExperimentTrialView | None]


@dataclass(frozen=True)
class ScoreRow:
    name: str
    metric: VariantMetric
    comparison: VariantComparison | None

    @property
    def verdicts(self) -> int:
        return self.metric.passed + (self.metric.failed or 0)

    @property
    def not_scored(self) -> bool:
        return all(each.code in NOT_SCORED_CODES for each in self.metric.why_missing)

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
    query = query_for(ExperimentCaseQuery, request) | named
    grid = read(ListExperimentCases(), actor, query)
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


def _rows(report: ExperimentReport, version: EvaluatorVersion) -> list[ScoreRow]:
    compared = {
        each.variant: each for each in report.comparisons if each.evaluator.model_dump() == version.ref
    }
    return [
        ScoreRow(variant.name, metric, compared.get(variant.name))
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


class CasePageQuery(ExperimentRef):
    case_id: ExperimentCaseId
    evaluator: Text | None = None
    variant: Name | None = None
    # The trials to show, each by its position among all of the case's trials, counted from 0.
    left: int | None = None
    right: int | None = None


def experiment_case(request: HttpRequest, actor: Actor, experiment_id: str) -> HttpResponse:
    given = query_for(CasePageQuery, request) | {"experiment_id": experiment_id}
    # The case id is read without stripping, because a space can be part of it.
    query = parse_arguments(CasePageQuery, given | {"case_id": request.GET.get("case_id", "")})
    experiment = find_experiment(actor.project, experiment_id)
    version = chosen_evaluator(experiment, query.evaluator)
    if query.variant:
        find_variant(experiment, query.variant)
    if (trials := trials_by_case(actor, experiment, version).get(query.case_id)) is None:
        raise not_found("case with this id in the experiment", "Open one from the experiment's page.")
    case = case_view(query.case_id, trials, query.variant)
    offered = [(cell.variant, trial) for cell in case.variants for trial in cell.trials]
    places = dict(enumerate(offered))
    expectation = expectation_digests(experiment.dataset_version, version).get(case.case_id, "")
    sides = []
    for name, place, default in zip(
        ("left", "right"), (query.left, query.right), _default_trials(case), strict=True
    ):
        choice = default if place is None else places.get(place, default)
        shown = _column(actor, version, choice, expectation)
        sides.append(shown | {"name": name, "place": offered.index(choice) if choice in offered else None})
    context = {
        "experiment": experiment,
        "version": version,
        "case": case,
        "item": experiment.dataset_version.items.get(case_id=case.case_id),
        "offered": offered,
        "sides": sides,
    }
    return render(request, "experiments/case.html", context)


def _default_trials(case: ExperimentCaseView) -> tuple[ChosenTrial, ChosenTrial]:
    """The two trials that show the change most clearly. With one variant, its best and its worst."""
    baseline = case.variants[0]
    other = next((cell for cell in case.variants if cell.variant == case.compared), baseline)
    improved = case.change == "improved"
    left = _extreme(baseline.trials, best=not improved)
    rest = [trial for trial in other.trials if other is not baseline or trial is not left]
    return (baseline.variant, left), (other.variant, _extreme(rest, best=improved))


def _extreme(trials: list[ExperimentTrialView], best: bool) -> ExperimentTrialView | None:
    def order(trial: ExperimentTrialView) -> tuple[bool, float]:
        value = -1 if trial.crashed else trial.value
        return value is None, (-1 if best else 1) * (value or 0)

    return min(trials, key=order, default=None)


def _column(actor: Actor, version: EvaluatorVersion, choice: ChosenTrial, expectation: str) -> dict[str, Any]:
    variant, trial = choice
    if trial is None:
        return {"variant": variant}
    row, result = find_run(actor.project, trial.run_id), None
    # A score that is hidden from a blind reviewer has no value here, so its checks are not read either.
    if trial.value is not None:
        result = (
            stored_results(version, SubjectKind.RUN, [row.run_id], expectation).annotate(stale=STALE).get()
        )
    shown = {"variant": variant, "trial": trial, "result": result, "url": run_path(actor.project, row.run_id)}
    if row.erased_at:
        return shown | {"run": row, "erased": erasure_notice(row)}
    run = load_run(at_revision(row, result.revision_total) if result else row)
    entries = dialogue(run)
    return shown | {
        "grown": result and vars(result)["stale"],
        "run": run,
        "entries": entries[:MOST_ENTRIES],
        "left_out": max(0, len(entries) - MOST_ENTRIES),
        "errors": other_errors(run),
    }
