"""Where a person stands on a queue's item, and what they could see when they judged it."""

from typing import Any
from uuid import UUID

from django.db.models import Exists, OuterRef, Q

from annotations.judging import append_judgment, was_settled_without
from annotations.leasing import with_room
from annotations.lookups import find_item, subject_of
from annotations.models import Assignment, Judgment, QueueItem, Sighting, Task
from annotations.people import require_part, user_pk
from portal.core.actors import Actor
from replayproof.common.refusals import Refusal


def standing(actor: Actor, item_id: UUID, task: Task) -> tuple[QueueItem, Assignment | None, Judgment | None]:
    """The item, the person's place on it, and their last judgment of it."""
    item = find_item(actor.project, item_id)
    require_part(actor, item.queue, task)
    # Refuses an erased subject, whose item an undo would open again.
    subject_of(actor.project, item)
    if item.status == QueueItem.Status.ADJUDICATED:
        raise Refusal("item_adjudicated", "An adjudicator has decided this item, and that is final.", 409)
    mine = {"item": item, "user": user_pk(actor), "task": task}
    return (
        item,
        Assignment.across_projects.filter(**mine).first(),
        Judgment.across_projects.filter(**mine).last(),
    )


def require_room(actor: Actor, item: QueueItem, task: Task) -> None:
    if not with_room(actor, item.queue, task).filter(pk=item.pk).exists():
        cause = (
            "Others have taken its places"
            if task == Task.REVIEW
            else "It is neither disputed nor stranded, or another adjudicator has it"
        )
        raise Refusal("item_taken", f"{cause}. Go on to the next item.", 409)


def no_answers(item: QueueItem) -> dict[str, dict[str, Any]]:
    return {question.metric_name: {} for question in item.queue.rubric.asked}


def append_review(
    actor: Actor,
    item: QueueItem,
    answers: dict[str, dict[str, Any]],
    earlier: Judgment | None,
    **columns: Any,
) -> Judgment:
    subject = subject_of(actor.project, item)
    if item.queue.blind:
        columns |= sight_of(actor, item, columns.get("task", Task.REVIEW))
    return append_judgment(actor, subject, answers, earlier, item=item, rubric=item.queue.rubric, **columns)


def looked_at(actor: Actor, task: Task) -> Q:
    """The items of which the person was shown what this task keeps from them."""
    user = user_pk(actor)
    seen = Sighting.across_projects.filter(item=OuterRef("pk"), user=user)
    # Also one from another queue or from none, which may be older than this item.
    earlier = Judgment.across_projects.filter(run=OuterRef("run"), user=user, saw_scores=True)
    if task == Task.ADJUDICATE:
        seen = seen.filter(of_scores=True)
        earlier = earlier.exclude(item=OuterRef("pk"))
    return Q(Exists(seen)) | Q(Exists(earlier))


def sight_of(actor: Actor, item: QueueItem, task: Task) -> dict[str, bool]:
    """What counts is what the person was shown: before they began, or since they submitted."""
    looked = QueueItem.across_projects.filter(looked_at(actor, task), pk=item.pk).exists()
    if task == Task.ADJUDICATE:
        return {"saw_scores": looked, "saw_labels": True}
    # Whatever shows a reviewer one of the two has the other a click away.
    looked = looked or was_settled_without(item, user_pk(actor))
    return {"saw_scores": looked, "saw_labels": looked}
