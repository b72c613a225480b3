"""The pages that list, build and check gates, show a decision with its evidence, and chart releases."""

import json
from functools import partial
from typing import Any
from uuid import UUID

from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from pydantic import Field

from evals.evaluators.queries import find_handle, version_titles
from evals.evaluators.views import call_choices
from evals.gates.candidates import sources
from evals.gates.evidence import NOT_SCORED
from evals.gates.forms import CheckGateForm, GateForm
from evals.gates.operations import CheckGate, CreateGate
from evals.gates.queries import (
    GATES,
    DecisionQuery,
    ExportGateDecision,
    GetGate,
    GetReleaseSeries,
    ListGateDecisions,
    ListGates,
    find_decision,
)
from evals.gates.release_series import ReleaseSeriesQuery
from evals.gates.schemas import DecisionView, GateRef, SideView
from evals.scoring.gates.definition import CALLS, FAULT_CALLS, FAULTS
from evals.scoring.gates.records import GateReading, GateSide
from portal.core.actors import Actor
from portal.core.pages.charts import chart_columns, from_top
from portal.core.pages.forms import WritePage
from portal.core.pages.routes import page_url, query_for
from portal.core.pagination import Paged
from portal.core.registry.arguments import Arguments, parse_arguments
from portal.core.registry.invoke import read
from portal.runs.links import conversation_path, run_path
from portal.runs.models import StoredRun
from replayproof.common.refusals import not_found

READINGS_A_PAGE = 100
MOST_LABELS_ON_AXIS = 8
_CASE_HEADINGS = {"replay": "Scene", "experiment": "Case", "production": "Run or conversation"}


def gates(request: HttpRequest, actor: Actor) -> HttpResponse:
    listing = read(ListGates(), actor, query_for(Paged, request))
    return render(request, "gates/gates.html", {"listing": listing})


def gate(request: HttpRequest, actor: Actor, gate_id: str) -> HttpResponse:
    named = {"gate_id": gate_id}
    context = {
        "gate": read(GetGate(), actor, query_for(GateRef, request) | named),
        "newest": GATES.find(actor.project, gate_id).version,
        "listing": read(ListGateDecisions(), actor, query_for(Paged, request) | named),
    }
    return render(request, "gates/gate.html", context)


def create_gate(request: HttpRequest, actor: Actor, gate_id: str | None = None) -> HttpResponse:
    base = GATES.find(actor.project, gate_id) if gate_id else None
    return WritePage(
        request=request,
        actor=actor,
        operation=CreateGate(),
        title=f"Next version of {base.name}" if base else "New gate",
        button="Create",
        back=page_url(actor, "gate", gate_id) if base else page_url(actor, "gates"),
        done=lambda created: redirect(page_url(actor, "gate", created.gate_id)),
        form_template="gates/gate_form.html",
        # The template calls these, so they run only when the form is shown.
        context={
            "call_choices": partial(call_choices, actor),
            "scene_names": partial(sources.scene_names, actor.project),
        },
    ).with_form(GateForm(actor.project, request.POST or None, base))


def check_gate(request: HttpRequest, actor: Actor) -> HttpResponse:
    initial = {"gate_id": request.GET.get("gate_id", "")}
    for role, name in (("candidate", "replay_id"), ("baseline", "baseline_replay_id")):
        if replay_id := request.GET.get(name):
            initial[role] = f"replay:{replay_id[:36]}"
    return WritePage(
        request=request,
        actor=actor,
        operation=CheckGate(),
        title="Check a release",
        button="Record the decision",
        back=page_url(actor, "gates"),
        done=lambda decided: redirect(page_url(actor, "gate_decision", decided.decision_id)),
        form_template="gates/check_form.html",
        confirm_template="gates/check_confirm.html",
    ).with_form(CheckGateForm(actor.project, request.POST or None, initial))


def decisions(request: HttpRequest, actor: Actor) -> HttpResponse:
    listing = read(ListGateDecisions(), actor, query_for(DecisionQuery, request))
    return render(request, "gates/decisions.html", {"listing": listing})


def decision(request: HttpRequest, actor: Actor, decision_id: UUID) -> HttpResponse:
    found = DecisionView.of(actor, find_decision(actor, decision_id))
    sides = {"Candidate": found.candidate, "Baseline": found.baseline}
    linked = [(role, side, _side_url(actor, side)) for role, side in sides.items() if side]
    return render(request, "gates/decision.html", {"decision": found, "sides": linked})


def _side_url(actor: Actor, side: SideView) -> str:
    if side.kind != "production":
        return page_url(actor, side.kind, side.selection[f"{side.kind}_id"])
    given = side.selection["production"].items()
    return page_url(
        actor, "runs", **{name: json.dumps(each) if name == "attributes" else each for name, each in given}
    )


class FigureRef(Arguments):
    condition: int = Field(1, ge=1)
    figure: int = Field(1, ge=1)


def evidence(request: HttpRequest, actor: Actor, decision_id: UUID) -> HttpResponse:
    file = find_decision(actor, decision_id).file
    wanted = parse_arguments(FigureRef, query_for(FigureRef, request))
    try:
        finding = file.decision.findings[wanted.condition - 1]
        figure = finding.figures[wanted.figure - 1]
    except IndexError:
        raise not_found("such figure in this decision", "Open it from the decision's page.") from None
    side: GateSide = getattr(file.evidence, figure.side)
    shown = Paginator(figure.rows, READINGS_A_PAGE).get_page(request.GET.get("page"))
    readings = [side.readings[figure.metric][place] for place in shown]
    # In production a reading's case is only a conversation's id, so it is named by what the person said.
    run_ids = [] if side.has_cases else [each.run_id for each in readings]
    inputs = dict(StoredRun.of(actor.project).filter(run_id__in=run_ids).values_list("run_id", "input"))
    context = {
        "file": file,
        "finding": finding,
        "figure": figure,
        "shown": shown,
        "rows": [(each, inputs.get(each.run_id or ""), _reading_url(actor, each)) for each in readings],
        "case_heading": _CASE_HEADINGS[side.kind],
        "of_calls": figure.metric in (CALLS, FAULT_CALLS),
        "of_faults": figure.metric in (FAULTS, FAULT_CALLS),
        "not_scored": NOT_SCORED,
    }
    return render(request, "gates/evidence.html", context)


def _reading_url(actor: Actor, reading: GateReading) -> str | None:
    if reading.conversation_id and not reading.trial:
        return conversation_path(actor.project, reading.conversation_id)
    return run_path(actor.project, reading.run_id) if reading.run_id else None


def export_decision(request: HttpRequest, actor: Actor, decision_id: UUID) -> HttpResponse:
    content = read(ExportGateDecision(), actor, {"decision_id": decision_id}).content
    headers = {"Content-Disposition": f'attachment; filename="decision-{decision_id}.json"'}
    return HttpResponse(content, "application/json", headers=headers)


def release_series(request: HttpRequest, actor: Actor) -> HttpResponse:
    choices = version_titles(actor.project)
    context: dict[str, Any] = {"choices": choices}
    if handle := request.GET.get("evaluator") or next(iter(choices), None):
        version = find_handle(actor.project, handle, "evaluator")
        series = read(GetReleaseSeries(), actor, query_for(ReleaseSeriesQuery, request) | version.ref)
        context |= {"series": series, "version": version}
        if releases := series.releases[::-1]:
            context["points"] = [
                (each, slot, *map(from_top, (each.mean, *each.interval)))
                for each, slot in zip(releases, chart_columns(releases), strict=True)
                if each.mean is not None and each.interval
            ]
            context["evenly"] = len(releases) <= MOST_LABELS_ON_AXIS
            context["axis"] = [
                each.release for each in (releases if context["evenly"] else (releases[0], releases[-1]))
            ]
    return render(request, "gates/series.html", context)
