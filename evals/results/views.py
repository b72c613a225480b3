"""The lists of results and of tries without a verdict, and the page that scores one run or conversation."""

from collections.abc import Callable
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from evals.evaluators.queries import newest_versions
from evals.results import queries
from evals.results.blind_review import hidden_notice
from evals.results.forms import VersionForm
from evals.results.operations import EvaluateSubject
from evals.results.subjects import NOUNS, find_subject, proof_path
from evals.scoring.kinds import SubjectKind
from portal.core.actors import Actor
from portal.core.pages.forms import WritePage
from portal.core.pages.routes import query_for
from portal.core.registry.arguments import Arguments, parse_arguments
from portal.runs.filters import Text
from portal.runs.views import MOST_COUNTED
from replayproof.common.refusals import Refusal


def results(request: HttpRequest, actor: Actor) -> HttpResponse:
    return _render(request, actor, "results/results.html", queries.ResultQuery, queries.find_results)


def unmeasurable(request: HttpRequest, actor: Actor) -> HttpResponse:
    return _render(
        request, actor, "results/unmeasurable.html", queries.MeasurementQuery, queries.find_unmeasurable
    )


def _render(
    request: HttpRequest,
    actor: Actor,
    template: str,
    model: type[queries.MeasurementQuery],
    find: Callable[[Actor, Any], queries.VisibleRows],
) -> HttpResponse:
    context: dict[str, Any] = {"evaluators": newest_versions(actor.project).order_by("display_name")}
    try:
        query = parse_arguments(model, query_for(model, request))
        found, hidden = find(actor, query)
        with_runs = found.select_related("run").defer("run__span_keys")
        rows, pagination = queries.page_of_measurements(with_runs, actor, query)
    except Refusal as refusal:
        return render(request, template, context | {"refusal": refusal}, status=refusal.status)
    context |= {
        "query": query,
        "hidden": hidden_notice(hidden, "row"),
        "count": found.values("pk")[: MOST_COUNTED + 1].count(),
        "most_counted": MOST_COUNTED,
        "rows": [(row, proof_path(actor.project, row.subject_kind, row.subject_ref)) for row in rows],
        "pagination": pagination,
    }
    return render(request, template, context)


class SubjectRef(Arguments):
    subject_kind: SubjectKind
    subject_ref: Text


def evaluate(request: HttpRequest, actor: Actor) -> HttpResponse:
    wanted = parse_arguments(SubjectRef, {name: request.GET.get(name) for name in SubjectRef.model_fields})
    subject = find_subject(actor.project, wanted.subject_kind, wanted.subject_ref)
    return WritePage(
        request=request,
        actor=actor,
        operation=EvaluateSubject(),
        title=f"Score this {NOUNS[subject.kind]}",
        button="Score",
        back=proof_path(actor.project, subject.kind, subject.ref),
        form_template="results/score_form.html",
        confirm_template="evaluators/confirm.html",
        context={"said": subject.rows[0].input},
    ).with_form(VersionForm(actor, wanted.model_dump(), request.POST or None))
