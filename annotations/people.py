"""Who may judge, and who has a part in which queue."""

from typing import ClassVar

from annotations.models import Queue, Task
from portal.core.actors import Actor, ActorKind
from portal.core.scopes import Scope
from replayproof.common.refusals import Refusal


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
    """Of those who take part. An admin may help with any queue, which is no reason to hide it from them."""
    if task == Task.REVIEW:
        return bool(queue.reviewers) or Scope.PROJECT_ADMIN not in actor.scopes
    return bool(queue.adjudicators) and queue.reviewers_per_item > 1


def require_open(queue: Queue) -> None:
    if queue.closed_at:
        raise Refusal("queue_closed", "This queue is closed. Its labels stay, and it takes no more.", 409)


def require_part(actor: Actor, queue: Queue, task: Task) -> None:
    require_open(queue)
    if not takes_part(actor, queue, task):
        who = "reviewers" if task == Task.REVIEW else "adjudicators"
        raise Refusal("not_assigned", f"You are not among this queue's {who}. Ask an admin to add you.", 403)
