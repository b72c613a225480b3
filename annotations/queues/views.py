"""The queue pages, and the overview's panel of queues that wait for the visitor."""

from typing import Any
from uuid import UUID

from django.contrib import messages
from django.db.models import Exists, OuterRef
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from annotations.blind_review import before_showing_labels
from annotations.calibration.operations import CreateAudit
from annotations.calibration.queries import audit_outcome
from annotations.judgments.storage import already_seen
from annotations.models import Queue, QueueItem, Task
from annotations.queues.assignments import available_items, stranded_items, takes_part
from annotations.queues.forms import AuditForm, FillForm, QueueChangeForm, QueueForm, ReviewedCasesForm
from annotations.queues.operations import AddReviewedCases, CreateQueue, FillQueue, UpdateQueue
from annotations.queues.queries import (
    GetQueue,
    ItemQuery,
    find_queue,
    item_views,
    matching_items,
    queue_views,
    queues_of,
)
from annotations.queues.schemas import Filled, QueueView
from annotations.rubrics.queries import RUBRICS
from evals.backfills.views import selected_runs
from evals.datasets.views import redirect_to_draft
from evals.results.blind_review import TOTALS, hidden_notice
from evals.results.subjects import counted_subjects
from portal.core.actors import Actor
from portal.core.pages.forms import WritePage
from portal.core.pages.routes import page_url, query_for
from portal.core.pagination import Paged, page_of
from portal.core.registry.arguments import parse_arguments
from portal.core.registry.invoke import read
from portal.core.registry.operation import Write
from portal.runs.extensions import Panel
from portal.runs.tallies.queries import Period

QUEUES_ON_OVERVIEW = 3


def queues(request: HttpRequest, actor: Actor) -> HttpResponse:
    rows, pagination = page_of(
        queues_of(actor.project), actor, parse_arguments(Paged, query_for(Paged, request))
    )
    views = queue_views(actor, rows)
    cards: list[tuple[Queue, QueueView, dict[str, Any]]] = []
    for row, view in zip(rows, views, strict=True):
        if unsettled := view.items.settled < view.items.total:
            view.stranded = stranded_items(row).count()
        cards.append((row, view, _waiting(actor, row) if unsettled else {}))
    cards.sort(key=lambda card: not any(card[2].values()))
    return render(request, "queues/queues.html", {"cards": cards, "pagination": pagination})


def queue(request: HttpRequest, actor: Actor, queue_id: UUID) -> HttpResponse:
    row = find_queue(actor.project, queue_id)
    query = parse_arguments(ItemQuery, query_for(ItemQuery, request) | {"queue_id": queue_id})
    found, hidden = matching_items(actor, query)
    items, pagination = page_of(found.select_related("run").defer("run__span_keys"), actor, query)
    views, waiting = item_views(actor, items), _waiting(actor, row)
    report = read(GetQueue(), actor, {"queue_id": queue_id})
    context = {
        "queue": row,
        "view": report,
        "counts": dict(report.items),
        "most_tagged": report.failure_tags[0].items if report.failure_tags else 0,
        "waiting": waiting,
        "seen": _seen(actor, row) if row.blind and waiting.get("review") else 0,
        "hidden": hidden_notice(hidden, "item"),
        "outcome": audit_outcome(row) if row.audited else None,
        "items": list(zip(items, views, strict=True)),
        "pagination": pagination,
    }
    return render(request, "queues/queue.html", context)


def waiting_for_you(actor: Actor, period: Period) -> Panel:
    unsettled = QueueItem.across_projects.filter(queue=OuterRef("pk"), status__in=QueueItem.UNSETTLED)
    latest = (
        queues_of(actor.project)
        .filter(Exists(unsettled), closed_at=None)
        .order_by("-pk")[:QUEUES_ON_OVERVIEW]
    )
    before_showing_labels(actor, TOTALS)
    work = [(row, waiting) for row in latest if any((waiting := _waiting(actor, row)).values())]
    return Panel("queues/overview_panel.html", {"work": work})


def _seen(actor: Actor, row: Queue) -> int:
    """How many of the items left for the person they can no longer label blind."""
    return available_items(actor, row, Task.REVIEW).filter(already_seen(actor, Task.REVIEW)).count()


def _waiting(actor: Actor, row: Queue) -> dict[str, Any]:
    return {
        task.value: available_items(actor, row, task).count() for task in Task if takes_part(actor, row, task)
    }


def create_queue(request: HttpRequest, actor: Actor) -> HttpResponse:
    selection = selected_runs(request)
    form = QueueForm(actor, selection, request.POST or None, initial={"rubric": request.GET.get("rubric")})
    context = {"selection": selection, "needs_rubric": not RUBRICS.newest_of_each(actor.project).exists()}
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
    ).with_form(QueueChangeForm(actor, find_queue(actor.project, queue_id), request.POST or None))


def _page(
    request: HttpRequest,
    actor: Actor,
    operation: Write[Any, Filled],
    title: str,
    button: str,
    context: dict[str, Any],
) -> WritePage[Filled]:
    def done(queue: Filled) -> HttpResponse:
        messages.success(request, f"Added {counted_subjects(queue.added, queue.subject_kind)}.")
        return redirect(page_url(actor, "queue", queue.queue_id))

    return WritePage(
        request=request,
        actor=actor,
        operation=operation,
        title=title,
        button=button,
        back=page_url(actor, "queues"),
        done=done,
        form_template="queues/form.html",
        context=context,
    )


def add_reviewed_cases(request: HttpRequest, actor: Actor, queue_id: UUID) -> HttpResponse:
    queue = find_queue(actor.project, queue_id)
    return WritePage(
        request=request,
        actor=actor,
        operation=AddReviewedCases(),
        title="Add reviewed items to a dataset",
        button="Add",
        back=page_url(actor, "queue", queue_id),
        done=redirect_to_draft(request, actor),
        form_template="datasets/add_cases.html",
        context={"queue_name": queue.name},
    ).with_form(ReviewedCasesForm(actor, queue, request.POST or None))
