"""The page of one case, with two of its runs side by side."""

from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from evals.experiments.finding import find_experiment, find_variant
from evals.experiments.grid import case_view, chosen_evaluator, trials_by_case
from evals.experiments.outcomes import expectation_digests
from evals.experiments.requests import CaseId, ExperimentRef
from evals.experiments.schemas import CaseView, TrialView
from evals.models import EvaluatorVersion
from evals.results.freshness import STALE
from evals.results.storage import stored_results
from evals.scoring.kinds import SubjectKind
from portal.core.actors import Actor
from portal.core.pages.routes import query_for
from portal.core.registry.arguments import Name, parse_arguments
from portal.runs.dialogue import dialogue, other_errors
from portal.runs.erasure.tombstones import erasure_notice
from portal.runs.filters import Text
from portal.runs.models import run_path
from portal.runs.storage import at_revision, find_run, load_run
from replayproof.common.refusals import not_found

MOST_ENTRIES = 200

# A variant's name, and one of its trials.
Choice = tuple[str, TrialView | None]


class CasePage(ExperimentRef):
    case_id: CaseId
    evaluator: Text | None = None
    variant: Name | None = None
    # Each is a trial's place among all of the case's, from 0.
    left: int | None = None
    right: int | None = None


def experiment_case(request: HttpRequest, actor: Actor, experiment_id: str) -> HttpResponse:
    given = query_for(CasePage, request) | {"experiment_id": experiment_id}
    # Unstripped: a space can be part of a case's id.
    query = parse_arguments(CasePage, given | {"case_id": request.GET.get("case_id", "")})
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
    for name, place, telling in zip(
        ("left", "right"), (query.left, query.right), _telling(case), strict=True
    ):
        choice = telling if place is None else places.get(place, telling)
        shown = _side(actor, version, choice, expectation)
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


def _telling(case: CaseView) -> tuple[Choice, Choice]:
    """The two trials that show the change best. With one variant, its best and its worst."""
    baseline = case.variants[0]
    other = next((cell for cell in case.variants if cell.variant == case.compared), baseline)
    improved = case.change == "improved"
    left = _extreme(baseline.trials, best=not improved)
    rest = [trial for trial in other.trials if other is not baseline or trial is not left]
    return (baseline.variant, left), (other.variant, _extreme(rest, best=improved))


def _extreme(trials: list[TrialView], best: bool) -> TrialView | None:
    def order(trial: TrialView) -> tuple[bool, float]:
        value = -1 if trial.crashed else trial.value
        return value is None, (-1 if best else 1) * (value or 0)

    return min(trials, key=order, default=None)


def _side(actor: Actor, version: EvaluatorVersion, choice: Choice, expectation: str) -> dict[str, Any]:
    variant, trial = choice
    if trial is None:
        return {"variant": variant}
    row, result = find_run(actor.project, trial.run_id), None
    # A hidden score has no value here, and so its checks are not read.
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
