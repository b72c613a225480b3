"""Pages that score: one subject now, or many in the background."""

from functools import partial
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from evals.forms.scoring import BackfillForm, VersionForm
from evals.operations.backfills import CreateBackfill
from evals.operations.evaluate import EvaluateSubject
from evals.queries.budgets import budget_view
from evals.scoring.kinds import SubjectKind
from evals.subjects import NOUNS, find_subject, proof_path
from portal.core.actors import Actor
from portal.core.pages.addresses import page_url, query_for
from portal.core.pages.writing import WritePage
from portal.core.registry.arguments import Arguments, parse_arguments
from portal.runs.filters import RunFilter, Text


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
        form_template="evals/score_form.html",
        confirm_template="evals/confirm.html",
        context={"said": subject.rows[0].input},
    ).with_form(VersionForm(actor, wanted.model_dump(), request.POST or None))


def selected_runs(request: HttpRequest) -> dict[str, Any]:
    """What the run list hands to one of its actions: the ticked runs, or else its filter."""
    ticked = request.GET.getlist("run_ids")
    return {"run_ids": ticked} if ticked else query_for(RunFilter, request)


def create_backfill(request: HttpRequest, actor: Actor) -> HttpResponse:
    selection = selected_runs(request)
    initial = {
        "evaluator": request.GET.get("evaluator") or selection.get("scored_by"),
        "subject_kind": request.GET.get("subject_kind"),
        "rescore": "rescore" in request.GET,
    }
    return WritePage(
        request=request,
        actor=actor,
        operation=CreateBackfill(),
        title="Score stored runs",
        button="Start scoring",
        back=page_url(actor, "backfills"),
        done=lambda backfill: redirect(page_url(actor, "backfill", backfill.backfill_id)),
        form_template="evals/score_form.html",
        confirm_template="evals/confirm.html",
        context={"selection": selection, "many": True, "budget": partial(budget_view, actor.project)},
    ).with_form(BackfillForm(actor, {"filter": selection}, request.POST or None, initial=initial))
