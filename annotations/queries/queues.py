from collections import defaultdict
from collections.abc import Sequence

from django.db.models import Count, QuerySet
from pydantic import BaseModel, Field

from annotations.blinding import before_showing_labels, items_hiding_labels
from annotations.lookups import find_queue, queues_of
from annotations.models import Queue, QueueItem
from annotations.schemas.queues import ItemView, QueueRef, QueueView
from annotations.stranding import stranded
from evals.results.blind_review import TOTALS, count_hidden, left_out, visible
from evals.results.subjects import proof_path
from portal.core.actors import Actor
from portal.core.pages.routes import page_url
from portal.core.pagination import Paged, Pagination, page_of
from portal.core.registry.operation import Read, register
from portal.core.scopes import Scope


def queue_views(actor: Actor, queues: Sequence[Queue]) -> list[QueueView]:
    before_showing_labels(actor, TOTALS)
    counts: dict[int, dict[str, int]] = defaultdict(dict)
    grouped = QueueItem.across_projects.filter(queue__in=queues).values_list("queue", "status")
    for pk, status, count in grouped.annotate(count=Count("pk")):
        counts[pk][status] = count

    def view(queue: Queue) -> QueueView:
        derived = {
            "rubric": queue.rubric.ref,
            # The filter itself could tell a blind reviewer what a judge said.
            "standing": queue.standing_limit is not None,
            "audit_of": queue.audited.ref if queue.audited else None,
            "items": counts[queue.pk],
            "url": actor.base_url + page_url(actor, "queue", queue.queue_id),
        }
        return QueueView.model_validate(vars(queue) | derived)

    return [view(queue) for queue in queues]


def queue_view(actor: Actor, queue: Queue) -> QueueView:
    return queue_views(actor, [queue])[0].model_copy(update={"stranded": stranded(queue).count()})


def item_views(actor: Actor, items: Sequence[QueueItem]) -> list[ItemView]:
    settled = [item.run_id for item in items if item.status != QueueItem.Status.OPEN]
    # Open items, which are all that a reviewer leases, tell no outcome.
    hidden = before_showing_labels(actor, settled) if settled else items_hiding_labels(actor)
    found = visible(QueueItem.across_projects.filter(pk__in=[item.pk for item in items]), hidden)
    known = set(found.values_list("pk", flat=True))

    def view(item: QueueItem) -> ItemView:
        shown = item.pk in known or item.status == QueueItem.Status.OPEN
        url = actor.base_url + proof_path(actor.project, item.subject_kind, item.subject_ref)
        return ItemView.model_validate(
            vars(item) | {"proof_url": url} | ({} if shown else {"status": None, "final": None})
        )

    return [view(item) for item in items]


class Queues(BaseModel):
    queues: list[QueueView]
    pagination: Pagination


@register
class ListQueues(Read[Paged, Queues]):
    """List the review queues and how far each is, newest first."""

    name = "list_review_queues"
    route = "/review/queues"
    command = "review queues list"
    scopes = (Scope.SCORES_READ,)
    columns = ("queue_id", "name", "items.open", "items.agreed", "items.disputed", "items.adjudicated")
    input = Paged
    output = Queues

    def read(self, actor: Actor, arguments: Paged) -> Queues:
        rows, pagination = page_of(queues_of(actor.project), actor, arguments)
        return Queues(queues=queue_views(actor, rows), pagination=pagination)


class ItemQuery(Paged, QueueRef):
    status: QueueItem.Status | None = None


def matching_items(actor: Actor, query: ItemQuery) -> tuple[QuerySet[QueueItem], int]:
    """And how many more may match, since their state is hidden."""
    items = QueueItem.of(actor.project).filter(queue=find_queue(actor.project, query.queue_id))
    if query.status in (None, QueueItem.Status.OPEN):
        return items.filter(status=query.status) if query.status else items, 0
    hidden, settled = items_hiding_labels(actor), items.exclude(status=QueueItem.Status.OPEN)
    return visible(items, hidden).filter(status=query.status), count_hidden(settled, hidden)


class Items(BaseModel):
    items: list[ItemView]
    hidden: int = Field(description="Items that the `status` filter leaves out, since you are blind to them.")
    warning: str | None
    pagination: Pagination


@register
class ListItems(Read[ItemQuery, Items]):
    """List a queue's items, such as the disputed ones, with their final answers."""

    name = "list_review_items"
    route = "/review/queues/{queue_id}/items"
    command = "review queues items"
    scopes = (Scope.SCORES_READ,)
    columns = ("item_id", "subject_ref", "status")
    input = ItemQuery
    output = Items

    def read(self, actor: Actor, arguments: ItemQuery) -> Items:
        found, hidden = matching_items(actor, arguments)
        rows, pagination = page_of(found, actor, arguments)
        views, warning = item_views(actor, rows), left_out(hidden, "item")
        return Items(items=views, hidden=hidden, warning=warning, pagination=pagination)
