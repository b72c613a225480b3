"""Who may review a queue, which items each of them holds, and which items nobody is left to finish.

Live leases count as submissions do, so an item never gets more reviewers than it needs.
"""

from collections.abc import Collection
from datetime import timedelta
from typing import Any, ClassVar

from django.db.models import Count, Exists, F, Func, IntegerField, OuterRef, Q, QuerySet, Subquery
from django.db.models.functions import Coalesce
from django.utils import timezone

from annotations.models import Assignment, Queue, QueueItem, Task
from portal.core.actors import Actor, ActorKind
from portal.core.models import Membership
from portal.core.people.verification import role_is_usable
from portal.core.scopes import Role, Scope
from replayproof.common.refusals import Refusal
from replayproof.common.text import counted

State = Assignment.State
Status = QueueItem.Status
# A member's primary key, address and role.
Person = tuple[int, str, str]
LEASE = timedelta(minutes=5)


class OnlyPeople:
    """Mixed into the operations that record a human judgment. No key or agent may call them."""

    scopes: ClassVar[tuple[Scope, ...]] = (Scope.SCORES_READ, Scope.SCORES_WRITE)
    actor_kinds: ClassVar[frozenset[ActorKind]] = frozenset({ActorKind.PERSON})
    # An admin who reads the audit log may be a blind reviewer of the same item.
    audits_details: ClassVar[bool] = False


def user_pk(actor: Actor) -> int:
    assert actor.kind is ActorKind.PERSON
    return int(actor.identity)


def takes_part(actor: Actor, queue: Queue, task: Task) -> bool:
    if actor.kind is not ActorKind.PERSON or Scope.SCORES_WRITE not in actor.scopes or queue.closed_at:
        return False
    if task == Task.REVIEW:
        return not queue.reviewers or actor.label in queue.reviewers
    return actor.label in queue.adjudicators if queue.adjudicators else Scope.PROJECT_ADMIN in actor.scopes


def was_chosen(actor: Actor, queue: Queue, task: Task) -> bool:
    """Whether a person is kept blind from the start. That an admin may help is no reason for that."""
    if task == Task.REVIEW:
        return bool(queue.reviewers) or Scope.PROJECT_ADMIN not in actor.scopes
    return bool(queue.adjudicators) and queue.reviewers_per_item > 1


def require_open(queue: Queue) -> None:
    if queue.closed_at:
        raise Refusal("queue_closed", "This queue is closed. Its labels stay, and it takes no more.", 409)


def require_participant(actor: Actor, queue: Queue, task: Task) -> None:
    require_open(queue)
    if not takes_part(actor, queue, task):
        who = "reviewers" if task == Task.REVIEW else "adjudicators"
        raise Refusal("not_assigned", f"You are not among this queue's {who}. Ask an admin to add you.", 403)


def own_assignments(actor: Actor, queue: Queue, task: Task) -> QuerySet[Assignment]:
    return Assignment.across_projects.filter(item__queue=queue, user=user_pk(actor), task=task)


def items_with_room(actor: Actor, queue: Queue, task: Task) -> QuerySet[QueueItem]:
    """The items that still need someone, after other people's submissions and live leases."""
    others = Assignment.across_projects.filter(
        Q(state=State.SUBMITTED) | Q(state=State.LEASED, leased_until__gt=timezone.now()),
        item=OuterRef("pk"),
        task=task,
    ).exclude(user=user_pk(actor))
    taken = Subquery(others.values(count=Func(F("pk"), function="COUNT", output_field=IntegerField())))
    items = QueueItem.across_projects.filter(queue=queue).alias(taken=taken)
    if task == Task.REVIEW:
        return items.filter(status=Status.OPEN, taken__lt=_needed(queue))
    undecided = Q(status=Status.DISPUTED) | short_of_reviewers(queue, people_of(queue))
    return items.filter(undecided, taken=0)


def available_items(actor: Actor, queue: Queue, task: Task) -> QuerySet[QueueItem]:
    """The items that are left for this person, including those that they hold."""
    done = own_assignments(actor, queue, task).filter(item=OuterRef("pk")).exclude(state=State.LEASED)
    return items_with_room(actor, queue, task).exclude(Exists(done))


def lease_items(actor: Actor, queue: Queue, task: Task, count: int) -> list[QueueItem]:
    """Renew the person's leases, and add more until they hold `count`. Zero gives them all back."""
    leased = own_assignments(actor, queue, task).filter(state=State.LEASED)
    left = available_items(actor, queue, task).order_by("pk")
    held = list(left.filter(pk__in=leased.values("item"))) if count else []
    leased.exclude(item__in=held).delete()
    until = timezone.now() + LEASE
    leased.filter(item__in=held).update(leased_until=until)
    more = list(left.exclude(pk__in=[item.pk for item in held])[: max(0, count - len(held))])
    Assignment.across_projects.bulk_create(
        Assignment(project=actor.project, item=item, user_id=user_pk(actor), task=task, leased_until=until)
        for item in more
    )
    return held + more


def set_assignment_state(actor: Actor, item: QueueItem, task: Task, state: Assignment.State) -> None:
    now = timezone.now()
    Assignment.across_projects.update_or_create(
        project=actor.project,
        item=item,
        user_id=user_pk(actor),
        task=task,
        defaults={"state": state, "changed_at": now, "leased_until": now + LEASE},
    )


def people_of(queue: Queue) -> list[Person]:
    able = Membership.across_projects.filter(role_is_usable(), project=queue.project_id).exclude(
        role=Role.VIEWER
    )
    return list(able.values_list("user", "user__email", "role"))


def short_of_reviewers(queue: Queue, people: Collection[Person]) -> Q:
    """A filter for open items that have too few labels, and too few reviewers left to give the rest."""
    assignments = Assignment.across_projects.filter(item=OuterRef("pk"), task=Task.REVIEW)
    reviewers = _reviewers(queue, people)
    skipped = assignments.filter(state=State.SKIPPED, user__in=reviewers)
    from_others = assignments.filter(state=State.SUBMITTED).exclude(user__in=reviewers)
    items = QueueItem.across_projects.filter(queue=queue, status=Status.OPEN)
    short = items.alias(lacking=_needed(queue) + _count(skipped) - _count(from_others) - len(reviewers))
    return Q(pk__in=short.filter(lacking__gt=0).values("pk"))


def stranded_items(queue: Queue, people: Collection[Person] | None = None) -> QuerySet[QueueItem]:
    """The items that are short of reviewers, and the disputed ones that no adjudicator is left for."""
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
    """The items that are short of reviewers and have a label, each annotated with its number of `labels`."""
    labelled = Assignment.across_projects.filter(item=OuterRef("pk"), task=Task.REVIEW, state=State.SUBMITTED)
    items = QueueItem.across_projects.filter(short_of_reviewers(queue, people_of(queue)), Exists(labelled))
    return items.annotate(labels=_count(labelled))


def stranded_warning(queue: Queue, count: int) -> str:
    return (
        f"{counted(count, 'item')} of the queue “{queue.name}” cannot be finished by its people. "
        "Name more people for it, have an adjudicator decide, or settle with the labels given so far."
    )


def effects_of_leaving(member: Membership, role: Role | None) -> list[str]:
    """Warn of the items that would be stranded if the member got this role, or with None were removed."""
    effects = []
    for queue in Queue.of(member.project).filter(closed_at=None).order_by("pk"):
        now = people_of(queue)
        then = [person for person in now if person[0] != member.user_id]
        if role not in (None, Role.VIEWER):
            then.append((member.user_id, member.user.email, role))
        if (count := stranded_items(queue, then).count()) > stranded_items(queue, now).count():
            effects.append(f"Then {stranded_warning(queue, count)}")
    return effects


def _reviewers(queue: Queue, people: Collection[Person]) -> list[int]:
    if queue.reviewers:
        return [pk for pk, email, _ in people if email in queue.reviewers]
    assignments = Assignment.across_projects.filter(item__queue=queue, task=Task.REVIEW)
    begun = set(assignments.values_list("user", flat=True).distinct())
    expected = [pk for pk, _, role in people if role == Role.REVIEWER or pk in begun]
    # An admin who has not begun is not counted on, unless the queue has too few people without them.
    return expected if len({*expected, *begun}) >= queue.reviewers_per_item else [pk for pk, _, _ in people]


def _needed(queue: Queue) -> Coalesce:
    return Coalesce("reviewers_needed", queue.reviewers_per_item, output_field=IntegerField())


def _count(assignments: QuerySet[Assignment]) -> Coalesce:
    return Coalesce(Subquery(assignments.values("item").annotate(count=Count("pk")).values("count")), 0)
