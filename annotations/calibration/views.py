"""The pages that compare evaluators with people, and the corrected rate's note on the overview."""

from collections.abc import Sequence

from django.db.models import Count
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from annotations.calibration.queries import (
    CalibrationQuery,
    CellQuery,
    GetCalibration,
    GetCorrectedRate,
    audit_outcome,
    page_of_cell,
)
from annotations.models import Answer, Judgment
from annotations.queues.queries import queues_of
from annotations.queues.selection import OF_PRODUCTION
from evals.evaluators.queries import find_newest, find_version, newest_versions
from evals.results.blind_review import hidden_notice
from evals.results.metrics import Metric
from evals.results.subjects import proof_path
from portal.core.actors import Actor
from portal.core.pages.routes import query_for
from portal.core.registry.arguments import parse_arguments
from portal.core.registry.invoke import read
from portal.runs.extensions import Panel

VERSIONS_A_PAGE = 6
WIDTHS = {"0.2": "±10 points", "0.1": "±5", "0.06": "±3", "0.02": "±1"}


def calibrations(request: HttpRequest, actor: Actor) -> HttpResponse:
    current = Judgment.of(actor.project).filter(Judgment.CURRENT)
    answers = Answer.of(actor.project).filter(judgment__in=current).values_list("metric_name")
    labelled = dict(answers.annotate(count=Count("judgment__subject_ref", distinct=True)))
    audited = set(
        queues_of(actor.project).filter(OF_PRODUCTION).values_list("audited__evaluator_id", flat=True)
    )
    rows = [
        (version, labelled.get(version.metric_name, 0), version.evaluator_id in audited)
        for version in newest_versions(actor.project).order_by("display_name")
    ]
    return render(request, "calibration/calibrations.html", {"rows": rows})


def calibration(request: HttpRequest, actor: Actor, evaluator_id: str) -> HttpResponse:
    query = {"limit": VERSIONS_A_PAGE} | query_for(CalibrationQuery, request) | {"evaluator_id": evaluator_id}
    listing, width = read(GetCalibration(), actor, query), request.GET.get("width", "0.1")
    context = {
        "newest": find_newest(actor.project, evaluator_id),
        "versions": [
            (each, read(GetCorrectedRate(), actor, dict(each.evaluator) | {"width": width}))
            for each in listing.versions
        ],
        "pagination": listing.pagination,
        "widths": WIDTHS,
        "width": width,
    }
    return render(request, "calibration/calibration.html", context)


def cell(request: HttpRequest, actor: Actor, evaluator_id: str) -> HttpResponse:
    query = parse_arguments(CellQuery, query_for(CellQuery, request) | {"evaluator_id": evaluator_id})
    rows, pagination, hidden = page_of_cell(actor, query)
    found = [(row, proof_path(actor.project, row.subject_kind, row.subject_ref)) for row in rows]
    version = find_version(actor.project, query.evaluator_id, query.version)
    context = {"query": query, "version": version, "rows": found, "pagination": pagination}
    return render(
        request, "calibration/cell.html", context | {"hidden": hidden_notice(hidden, "labelled item")}
    )


def corrected_notes(actor: Actor, metrics: Sequence[Metric]) -> list[Panel]:
    audits = (
        queues_of(actor.project)
        .filter(OF_PRODUCTION, audited__in=[metric.version for metric in metrics])
        .order_by("pk")
    )
    latest = {(audit.audited_id, audit.subject_kind): audit for audit in audits}
    found = (latest.get((metric.version.pk, metric.subject_kind)) for metric in metrics)
    return [
        Panel("calibration/overview_note.html", {"outcome": audit_outcome(audit) if audit else None})
        for audit in found
    ]
