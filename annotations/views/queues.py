from typing import Any
from uuid import UUID

from django.db.models import Exists, OuterRef
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from annotations.blinding import before_showing_labels
from annotations.leasing import available
from annotations.lookups import find_queue, queues_of
from annotations.models import Queue, QueueItem, Task
from annotations.people import takes_part
from annotations.places import looked_at
from annotations.queries.agreement import GetQueue
from annotations.queries.corrected import audit_outcome
from annotations.queries.queues import ItemQuery, item_views, matching_items, queue_views
from annotations.schemas.queues import QueueView
from annotations.stranding import stranded
from evals.results.blind_review import TOTALS, left_out
from portal.core.actors import Actor
from portal.core.pages.routes import query_for
from portal.core.pagination import Paged, page_of
from portal.core.registry.arguments import parse_arguments
from portal.core.registry.invoke import read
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
            view.stranded = stranded(row).count()
        cards.append((row, view, _waiting(actor, row) if unsettled else {}))
    cards.sort(key=lambda card: not any(card[2].values()))
    return render(request, "annotations/queues.html", {"cards": cards, "pagination": pagination})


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
        "hidden": left_out(hidden, "item"),
        "outcome": audit_outcome(row) if row.audited else None,
        "items": list(zip(items, views, strict=True)),
        "pagination": pagination,
    }
    return render(request, "annotations/queue.html", context)


def waiting_for_you(actor: Actor, period: Period) -> Panel:
    unsettled = QueueItem.across_projects.filter(queue=OuterRef("pk"), status__in=["open", "disputed"])
    latest = (
        queues_of(actor.project)
        .filter(Exists(unsettled), closed_at=None)
        .order_by("-pk")[:QUEUES_ON_OVERVIEW]
    )
    before_showing_labels(actor, TOTALS)
    work = [(row, waiting) for row in latest if any((waiting := _waiting(actor, row)).values())]
    return Panel("annotations/waiting.html", {"work": work})


def _seen(actor: Actor, row: Queue) -> int:
    """Of the items left for the person, those that they can no longer label blind."""
    return available(actor, row, Task.REVIEW).filter(looked_at(actor, Task.REVIEW)).count()


def _waiting(actor: Actor, row: Queue) -> dict[str, Any]:
    """How many items the person could take now, for each task that is theirs."""
    return {task.value: available(actor, row, task).count() for task in Task if takes_part(actor, row, task)}
