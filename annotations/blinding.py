"""What blind queues keep from a person. Pages and the API both ask here."""

from django.db.models import Exists, OuterRef, Q, QuerySet

from annotations.models import Assignment, Judgment, Queue, QueueItem, Task
from annotations.people import takes_part, user_pk
from evals.blinding import covering
from portal.core.actors import Actor, ActorKind

Status = QueueItem.Status


def _reader(actor: Actor) -> Actor:
    """An agent would tell its person what it read."""
    return actor.connected_by or actor


def _blind_queues(actor: Actor) -> list[Queue]:
    is_person = actor.kind is ActorKind.PERSON
    return list(Queue.of(actor.project).filter(blind=True, closed_at=None)) if is_person else []


def _awaiting(actor: Actor, queues: list[Queue]) -> Q:
    """Items that the person may still be given."""
    submitted = Assignment.across_projects.filter(
        item=OuterRef("pk"), user=user_pk(actor), task=Task.REVIEW, state=Assignment.State.SUBMITTED
    )
    mine = [queue for queue in queues if takes_part(actor, queue, Task.REVIEW)]
    return Q(~Exists(submitted), queue__in=mine, status=Status.OPEN)


def items_hiding_labels(actor: Actor) -> QuerySet[QueueItem] | None:
    actor = _reader(actor)
    queues = _blind_queues(actor)
    return QueueItem.across_projects.filter(_awaiting(actor, queues)) if queues else None


def items_hiding_scores(actor: Actor) -> QuerySet[QueueItem] | None:
    """An adjudicator stays blind to scores until the item is settled, so that their decision is blind too."""
    actor = _reader(actor)
    if not (queues := _blind_queues(actor)):
        return None
    theirs = [
        queue
        for queue in queues
        if queue.reviewers_per_item > 1 and takes_part(actor, queue, Task.ADJUDICATE)
    ]
    unsettled = Q(queue__in=theirs, status__in=[Status.OPEN, Status.DISPUTED])
    return QueueItem.across_projects.filter(_awaiting(actor, queues) | unsettled)


def before_showing_scores(actor: Actor) -> QuerySet[QueueItem] | None:
    actor = _reader(actor)
    hidden = items_hiding_scores(actor)
    if hidden is not None:
        submitted = Assignment.of(actor.project).filter(user=user_pk(actor), state=Assignment.State.SUBMITTED)
        # Looked up first, so that reading a page does not usually wait for the write lock.
        if (newly := submitted.filter(revealed=False).exclude(item__in=hidden)).exists():
            newly.update(revealed=True)
    return hidden


def visible_judgments(actor: Actor) -> QuerySet[Judgment]:
    actor = _reader(actor)
    judgments, hidden = Judgment.of(actor.project), items_hiding_labels(actor)
    return judgments if hidden is None else judgments.filter(~covering(hidden) | Q(user=user_pk(actor)))


def visible_items(actor: Actor) -> QuerySet[QueueItem]:
    """Those whose outcome the actor may know. One subject can be in a blind queue and in another."""
    items, hidden = QueueItem.of(actor.project), items_hiding_labels(actor)
    return items if hidden is None else items.exclude(covering(hidden))
