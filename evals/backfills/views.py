"""The pages that list, show, start, retry and stop backfills."""

from functools import partial
from typing import Any
from urllib.parse import urlencode
from uuid import UUID

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from evals.backfills.operations import CancelBackfill, CreateBackfill, RetryBackfill
from evals.backfills.queries import BackfillView, GetBackfill, ListBackfills
from evals.budgets.queries import budget_view
from evals.evaluators.queries import find_handle, version_titles
from evals.results.forms import VersionAndKindForm
from portal.core.actors import Actor
from portal.core.pages.forms import WritePage, with_remedy
from portal.core.pages.routes import page_url, query_for
from portal.core.pagination import Paged
from portal.core.registry.invoke import read
from portal.runs.filters import RunFilter


def backfills(request: HttpRequest, actor: Actor) -> HttpResponse:
    listing = read(ListBackfills(), actor, query_for(Paged, request))
    running = any(each.status == "running" for each in listing.backfills)
    titles = version_titles(actor.project)
    rows = [(each, titles[each.evaluator.handle]) for each in listing.backfills]
    return render(request, "backfills/backfills.html", {"listing": listing, "rows": rows, "running": running})


def backfill(request: HttpRequest, actor: Actor, backfill_id: UUID) -> HttpResponse:
    found = read(GetBackfill(), actor, {"backfill_id": backfill_id})
    context = {
        "backfill": found,
        "title": find_handle(actor.project, found.evaluator.handle).title,
        "running": found.status == "running",
        "note": backfill_problems(actor, found),
        "again": _repeat_url(actor, found),
    }
    return render(request, "backfills/backfill.html", context)


def backfill_problems(actor: Actor, of: BackfillView) -> dict[str, Any]:
    """The context of `backfills/problems.html`: why some of a backfill was not scored."""
    refusal = of.refusal and of.refusal.removeprefix(f"{of.refusal_code}: ")
    return {
        "backfill": of,
        "refusal": refusal and with_remedy(actor, refusal, of.refusal_code),
        "failures": [(each.subjects, with_remedy(actor, each.message, each.code)) for each in of.failures],
    }


def _repeat_url(actor: Actor, ended: BackfillView) -> str | None:
    """The address of a form for the same work, if the backfill kept no subjects to retry."""
    # The form's address has no way to name an experiment's cases, or attributes.
    if ended.retryable or ended.outcome == "complete" or ended.filter.keys() & {"experiment", "attributes"}:
        return None
    query = ended.filter | {"evaluator": ended.evaluator.handle, "subject_kind": ended.subject_kind}
    if ended.rescore:
        query["rescore"] = "on"
    return f"{page_url(actor, 'create_backfill')}?{urlencode(query, doseq=True)}"


def retry_backfill(request: HttpRequest, actor: Actor, backfill_id: UUID) -> HttpResponse:
    return WritePage(
        request=request,
        actor=actor,
        operation=RetryBackfill(),
        title="Score the rest",
        button="Try again",
        back=page_url(actor, "backfill", backfill_id),
    ).without_form({"backfill_id": backfill_id})


def cancel_backfill(request: HttpRequest, actor: Actor, backfill_id: UUID) -> HttpResponse:
    return WritePage(
        request=request,
        actor=actor,
        operation=CancelBackfill(),
        title="Stop the backfill",
        button="Stop it",
        back=page_url(actor, "backfill", backfill_id),
    ).without_form({"backfill_id": backfill_id})


def selected_runs(request: HttpRequest) -> dict[str, Any]:
    """What the run list passes to one of its actions: the ticked runs, or else its filter."""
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
        form_template="results/score_form.html",
        confirm_template="evaluators/confirm.html",
        context={"selection": selection, "many": True, "budget": partial(budget_view, actor.project)},
    ).with_form(VersionAndKindForm(actor, {"filter": selection}, request.POST or None, initial=initial))
