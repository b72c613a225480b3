from collections.abc import Callable
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from evals.blinding import left_out
from evals.queries import results as stored
from evals.subjects import proof_path
from evals.versions import newest_versions
from portal.core.actors import Actor
from portal.core.pages.addresses import query_for
from portal.core.registry.arguments import parse_arguments
from portal.runs.views import MOST_COUNTED
from replayproof.common.refusals import Refusal


def results(request: HttpRequest, actor: Actor) -> HttpResponse:
    return _render(request, actor, "evals/results.html", stored.ResultQuery, stored.results)


def unmeasurable(request: HttpRequest, actor: Actor) -> HttpResponse:
    return _render(request, actor, "evals/unmeasurable.html", stored.MeasurementQuery, stored.unmeasurable)


def _render(
    request: HttpRequest,
    actor: Actor,
    template: str,
    model: type[stored.MeasurementQuery],
    find: Callable[[Actor, Any], stored.Found],
) -> HttpResponse:
    context: dict[str, Any] = {"evaluators": newest_versions(actor.project).order_by("display_name")}
    try:
        query = parse_arguments(model, query_for(model, request))
        found, hidden = find(actor, query)
        with_runs = found.select_related("run").defer("run__span_keys")
        rows, pagination = stored.page_of_measurements(with_runs, actor, query)
    except Refusal as refusal:
        return render(request, template, context | {"refusal": refusal}, status=refusal.status)
    context |= {
        "query": query,
        "hidden": left_out(hidden, "subject"),
        "count": found.values("pk")[: MOST_COUNTED + 1].count(),
        "most_counted": MOST_COUNTED,
        "rows": [(row, proof_path(actor.project, row.subject_kind, row.subject_ref)) for row in rows],
        "pagination": pagination,
    }
    return render(request, template, context)
