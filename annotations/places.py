"""Where a person stands on a queue's item, and what they could see when they judged it."""

from typing import Any
from uuid import UUID

from annotations.judging import append_judgment, was_settled_without
from annotations.leasing import State, with_room
from annotations.lookups import find_item, subject_of
from annotations.models import Assignment, Judgment, QueueItem, Task
from annotations.people import require_part, user_pk
from portal.core.actors import Actor
from portal.core.refusals import Refusal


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
            else "It is not disputed, or another adjudicator has it"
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
    places = Assignment.across_projects.filter(item=item, user=user_pk(actor))
    revealed = places.filter(revealed=True).exists()
    if columns.get("task") != Task.ADJUDICATE:
        revealed = revealed or was_settled_without(item, user_pk(actor))
    # Submitting lifts the blindfold, so for a revision what counts is whether they have looked since.
    if earlier and not revealed and places.filter(task=Task.REVIEW, state=State.SUBMITTED).exists():
        columns |= {"saw_scores": earlier.saw_scores, "saw_labels": earlier.saw_labels}
    subject = subject_of(actor.project, item)
    return append_judgment(
        actor, subject, answers, earlier, revealed, item=item, rubric=item.queue.rubric, **columns
    )
