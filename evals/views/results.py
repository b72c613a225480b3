from typing import Any

from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from evals.models import Result, Unmeasurable
from evals.queries import results as stored
from evals.subjects import proof_path
from evals.versions import newest_versions
from portal.core.actors import Actor
from portal.core.pages.addresses import query_for
from portal.core.paging import page_of
from portal.core.registry.arguments import parse_arguments


def results(request: HttpRequest, actor: Actor) -> HttpResponse:
    query = parse_arguments(stored.ResultQuery, query_for(stored.ResultQuery, request))
    return render(request, "evals/results.html", _listing(actor, stored.results(actor, query), query))


def unmeasurable(request: HttpRequest, actor: Actor) -> HttpResponse:
    query = parse_arguments(stored.MeasurementQuery, query_for(stored.MeasurementQuery, request))
    rows = stored.measurements(Unmeasurable, actor, query)
    return render(request, "evals/unmeasurable.html", _listing(actor, rows, query))


def _listing(
    actor: Actor, found: QuerySet[Result] | QuerySet[Unmeasurable], query: stored.MeasurementQuery
) -> dict[str, Any]:
    with_runs: QuerySet[Any] = found.select_related("run").defer("run__span_keys")
    rows, pagination = page_of(with_runs, actor, query)
    return {
        "query": query,
        "count": found.count(),
        "rows": [(row, proof_path(actor.project, row.subject_kind, row.subject_ref)) for row in rows],
        "pagination": pagination,
        "evaluators": newest_versions(actor.project).order_by("display_name"),
    }
