"""The lists of datasets, versions, cases and differences, and the download."""

from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from evals.datasets.comparing import count_differences
from evals.datasets.queries.cases import (
    CaseExportQuery,
    CompareVersions,
    ComparisonQuery,
    ExportCases,
    ListCases,
)
from evals.datasets.queries.datasets import GetVersion, ListDatasets, ListVersions
from evals.datasets.versions import dataset_versions, find_dataset
from portal.core.actors import Actor
from portal.core.pages.routes import query_for
from portal.core.pagination import Paged
from portal.core.registry.arguments import parse_arguments
from portal.core.registry.invoke import read

CONTENT_TYPES = {"csv": "text/csv; charset=utf-8", "jsonl": "application/jsonl; charset=utf-8"}


def datasets(request: HttpRequest, actor: Actor) -> HttpResponse:
    listing = read(ListDatasets(), actor, query_for(Paged, request))
    return render(request, "datasets/datasets.html", {"listing": listing})


def dataset(request: HttpRequest, actor: Actor, dataset_id: str) -> HttpResponse:
    row, newest = find_dataset(actor.project, dataset_id), dataset_versions(actor.project, dataset_id).first()
    query = query_for(Paged, request) | {"dataset_id": dataset_id}
    shows_versions = request.GET.get("view") == "versions"
    counts = count_differences(newest.items.all(), row.draft.all()) if newest else None
    context = {
        "dataset_id": dataset_id,
        "draft_cases": row.draft.count(),
        "newest": newest,
        "counts": counts,
        "unfrozen": not counts or bool(counts.added or counts.removed or counts.changed),
        "shows_versions": shows_versions,
        "listing": read(ListVersions(), actor, query) if shows_versions else read(ListCases(), actor, query),
    }
    return render(request, "datasets/dataset.html", context)


def dataset_version(request: HttpRequest, actor: Actor, dataset_id: str, version: int) -> HttpResponse:
    ref = {"dataset_id": dataset_id, "version": version}
    context = {
        "version": read(GetVersion(), actor, ref),
        "newest": dataset_versions(actor.project, dataset_id).first(),
        "listing": read(ListCases(), actor, query_for(Paged, request) | ref),
    }
    return render(request, "datasets/version.html", ref | context)


def compare_versions(request: HttpRequest, actor: Actor, dataset_id: str, version: int) -> HttpResponse:
    ref = {"dataset_id": dataset_id, "version": version}
    comparison = read(CompareVersions(), actor, query_for(ComparisonQuery, request) | ref)
    rows = [
        (each, *(side and side.model_dump(include=set(each.fields)) for side in (each.before, each.after)))
        for each in comparison.differences
    ]
    numbers = dataset_versions(actor.project, dataset_id).values_list("version", flat=True)
    context = {"comparison": comparison, "rows": rows, "numbers": numbers.exclude(version=version)}
    return render(request, "datasets/compare.html", ref | context)


def export_dataset(request: HttpRequest, actor: Actor, dataset_id: str) -> HttpResponse:
    query: dict[str, Any] = query_for(CaseExportQuery, request) | {"dataset_id": dataset_id, "cursor": None}
    wanted = parse_arguments(CaseExportQuery, query)
    name = f"{dataset_id}-{f'v{wanted.version}' if wanted.version else 'draft'}.{wanted.format}"
    response = HttpResponse(content_type=CONTENT_TYPES[wanted.format])
    response["Content-Disposition"] = f'attachment; filename="{name}"'
    while True:
        page = read(ExportCases(), actor, query)
        response.write(page.content)
        query["cursor"] = page.pagination.next_cursor
        if not query["cursor"]:
            return response
