"""Pages that make, fill and change queues."""

from typing import Any
from uuid import UUID

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from annotations.forms.queues import AuditForm, ChangeForm, FillForm, QueueForm
from annotations.lookups import find_queue, newest_rubrics, queues_of
from annotations.operations.audits import CreateAudit
from annotations.operations.queues import CreateQueue, FillQueue, UpdateQueue
from annotations.schemas.queues import Filled
from evals.backfills.views import selected_runs
from evals.results.subjects import counted
from portal.core.actors import Actor
from portal.core.pages.forms import WritePage
from portal.core.pages.routes import page_url
from portal.core.registry.operation import Write


def create_queue(request: HttpRequest, actor: Actor) -> HttpResponse:
    selection = selected_runs(request)
    form = QueueForm(actor, selection, request.POST or None, initial={"rubric": request.GET.get("rubric")})
    context = {"selection": selection, "needs_rubric": not newest_rubrics(actor.project).exists()}
    return _page(request, actor, CreateQueue(), "New queue", "Create the queue", context).with_form(form)


def fill_queue(request: HttpRequest, actor: Actor) -> HttpResponse:
    if not queues_of(actor.project).filter(closed_at=None).exists():
        return redirect(f"{page_url(actor, 'create_queue')}?{request.GET.urlencode()}")
    selection = selected_runs(request)
    form = FillForm(
        actor,
        selection,
        request.POST or None,
        initial={name: request.GET[name] for name in ("queue_id", "source", "count") if name in request.GET},
    )
    context = {"selection": selection, "offer_new": True}
    return _page(request, actor, FillQueue(), "Add to a queue", "Add them", context).with_form(form)


def create_audit(request: HttpRequest, actor: Actor) -> HttpResponse:
    form = AuditForm(actor, request.POST or None, initial={"evaluator": request.GET.get("evaluator")})
    return _page(
        request, actor, CreateAudit(), "Audit a judge", "Draw the sample", {"auditing": True}
    ).with_form(form)


def update_queue(request: HttpRequest, actor: Actor, queue_id: UUID) -> HttpResponse:
    return WritePage(
        request=request,
        actor=actor,
        operation=UpdateQueue(),
        title="Change the queue",
        button="Save",
        back=page_url(actor, "queue", queue_id),
    ).with_form(ChangeForm(actor, find_queue(actor.project, queue_id), request.POST or None))


def _page(
    request: HttpRequest,
    actor: Actor,
    operation: Write[Any, Filled],
    title: str,
    button: str,
    context: dict[str, Any],
) -> WritePage[Filled]:
    def done(queue: Filled) -> HttpResponse:
        messages.success(request, f"Added {counted(queue.added, queue.subject_kind)}.")
        return redirect(page_url(actor, "queue", queue.queue_id))

    return WritePage(
        request=request,
        actor=actor,
        operation=operation,
        title=title,
        button=button,
        back=page_url(actor, "queues"),
        done=done,
        form_template="annotations/queue_form.html",
        context=context,
    )
