"""Items that a queue's people can no longer finish, because they skipped them or have left."""

from collections.abc import Collection
from typing import Any

from django.db.models import Count, Exists, IntegerField, OuterRef, Q, QuerySet, Subquery
from django.db.models.functions import Coalesce

from annotations.models import Assignment, Queue, QueueItem, Task
from portal.core.models import Membership
from portal.core.people.verification import role_is_usable
from portal.core.scopes import Role

State, Status = Assignment.State, QueueItem.Status
# A member's primary key, address and role.
Person = tuple[int, str, str]


def people_of(queue: Queue) -> list[Person]:
    able = Membership.across_projects.filter(role_is_usable(), project=queue.project_id).exclude(
        role=Role.VIEWER
    )
    return list(able.values_list("user", "user__email", "role"))


def short_of_reviewers(queue: Queue, people: Collection[Person]) -> Q:
    """Open items with too few labels and too few reviewers left to give them."""
    places = Assignment.across_projects.filter(item=OuterRef("pk"), task=Task.REVIEW)
    reviewers = _reviewers(queue, people)
    skipped = places.filter(state=State.SKIPPED, user__in=reviewers)
    from_others = places.filter(state=State.SUBMITTED).exclude(user__in=reviewers)
    needed = Coalesce("reviewers_needed", queue.reviewers_per_item, output_field=IntegerField())
    items = QueueItem.across_projects.filter(queue=queue, status=Status.OPEN)
    short = items.alias(lacking=needed + _count(skipped) - _count(from_others) - len(reviewers))
    return Q(pk__in=short.filter(lacking__gt=0).values("pk"))


def stranded(queue: Queue, people: Collection[Person] | None = None) -> QuerySet[QueueItem]:
    """With the disputes that no adjudicator is left for."""
    if queue.closed_at:
        return QueueItem.across_projects.none()
    people = people_of(queue) if people is None else people
    named = queue.adjudicators
    adjudicators = [pk for pk, email, role in people if (email in named if named else role == Role.ADMIN)]
    skipped = Assignment.across_projects.filter(
        item=OuterRef("pk"), task=Task.ADJUDICATE, state=State.SKIPPED, user__in=adjudicators
    )
    items = QueueItem.across_projects.filter(queue=queue).alias(skips=_count(skipped))
    unwanted = Q(status=Status.DISPUTED, skips__gte=len(adjudicators))
    return items.filter(short_of_reviewers(queue, people) | unwanted)


def stranded_with_a_label(queue: Queue) -> QuerySet[Any]:
    """Each with its number of `labels`."""
    labelled = Assignment.across_projects.filter(item=OuterRef("pk"), task=Task.REVIEW, state=State.SUBMITTED)
    items = QueueItem.across_projects.filter(short_of_reviewers(queue, people_of(queue)), Exists(labelled))
    return items.annotate(labels=_count(labelled))


def warning(queue: Queue, count: int) -> str:
    return (
        f"{count:,} item(s) of the queue “{queue.name}” cannot be finished by its people. Name more people "
        "for it, have an adjudicator decide them, or settle them with the labels that they have."
    )


def effects_of_leaving(member: Membership, role: Role | None) -> list[str]:
    """What it does to open queues when the member gets this role, or is removed."""
    effects = []
    for queue in Queue.of(member.project).filter(closed_at=None).order_by("pk"):
        now = people_of(queue)
        then = [person for person in now if person[0] != member.user_id]
        if role not in (None, Role.VIEWER):
            then.append((member.user_id, member.user.email, role))
        if (count := stranded(queue, then).count()) > stranded(queue, now).count():
            effects.append(f"Then {warning(queue, count)}")
    return effects


def _reviewers(queue: Queue, people: Collection[Person]) -> list[int]:
    if queue.reviewers:
        return [pk for pk, email, _ in people if email in queue.reviewers]
    places = Assignment.across_projects.filter(item__queue=queue, task=Task.REVIEW)
    begun = set(places.values_list("user", flat=True).distinct())
    expected = [pk for pk, _, role in people if role == Role.REVIEWER or pk in begun]
    # Nobody waits for an admin who has not begun, unless the queue could never do without one.
    return expected if len({*expected, *begun}) >= queue.reviewers_per_item else [pk for pk, _, _ in people]


def _count(places: QuerySet[Assignment]) -> Coalesce:
    return Coalesce(Subquery(places.values("item").annotate(count=Count("pk")).values("count")), 0)
