"""Append judgments, and derive a queue item's status from them. Callers hold the project's lock."""

from collections import Counter
from collections.abc import Sequence
from typing import Any
from uuid import UUID

from django.db.models import Exists, OuterRef, Q

from annotations.blind_review import items_hiding_labels, items_hiding_scores
from annotations.models import Answer, Assignment, Judgment, QueueItem, Sighting, Task
from annotations.queues.assignments import items_with_room, require_participant, user_pk
from annotations.queues.queries import find_item, subject_of
from evals.results.blind_review import hides
from evals.results.subjects import Subject
from portal.core.actors import Actor
from replayproof.common.refusals import Refusal

Status = QueueItem.Status
Values = dict[str, str | float]


def append_judgment(
    actor: Actor,
    subject: Subject,
    answers: dict[str, dict[str, Any]],
    replaces: Judgment | None,
    **columns: Any,
) -> Judgment:
    if "saw_scores" not in columns:
        seen = Sighting.of(actor.project).filter(user=user_pk(actor), item__run__in=subject.rows).exists()
        columns["saw_scores"] = seen or not hides(items_hiding_scores(actor), subject)
        columns["saw_labels"] = seen or not hides(items_hiding_labels(actor), subject)
    judgment = Judgment(
        project=actor.project,
        user_id=user_pk(actor),
        channel=actor.channel,
        subject_kind=subject.kind.value,
        subject_ref=subject.ref,
        run=subject.rows[0],
        replaces=replaces,
        revision=replaces.revision + 1 if replaces else 1,
        **{"run_revisions": subject.run_revisions} | columns,
    )
    judgment.save()
    Answer.across_projects.bulk_create(
        Answer(project=actor.project, judgment=judgment, metric_name=name, **values)
        for name, values in answers.items()
    )
    return judgment


def settle_item(item: QueueItem) -> None:
    judgments = list(Judgment.across_projects.filter(item=item).prefetch_related("answers").order_by("pk"))
    reviews = [each for each in judgments if each.task == Task.REVIEW]
    decision = next((each for each in judgments if each.task == Task.ADJUDICATE), None)
    quota = item.reviewers_needed or item.queue.reviewers_per_item
    item.status, item.final = _outcome(_latest_reviews(reviews), quota)
    # The blind answers ignore whatever was said after seeing a score, even an undo. People would take back
    # only the labels that differed from the judge, which would bias an audit.
    blind = _latest_reviews([each for each in reviews if not each.saw_scores])[:quota]
    blind_status, item.blind_final = _outcome(blind, quota)
    if decision:
        item.status, item.final = Status.ADJUDICATED, item.final | decision.values
        if blind_status != Status.AGREED and not decision.saw_scores:
            item.blind_final |= decision.values
    item.save()


def was_settled_without(item: QueueItem, user: int) -> bool:
    """Whether other reviewers once completed the item, so that this person could see its scores."""
    reviews = Judgment.across_projects.filter(item=item, task=Task.REVIEW).order_by("pk")
    standing: set[int] = set()
    for reviewer, withdrawn in reviews.values_list("user", "withdrawn"):
        standing = standing - {reviewer} if withdrawn else standing | {reviewer}
        if len(standing - {user}) >= (item.reviewers_needed or item.queue.reviewers_per_item):
            return True
    return False


def _latest_reviews(reviews: Sequence[Judgment]) -> list[Judgment]:
    return [each for each in {each.user_id: each for each in reviews}.values() if not each.withdrawn]


def _outcome(reviews: Sequence[Judgment], quota: int) -> tuple[Status, Values]:
    """The status and the agreed answers. “Cannot tell”, or a question left out, disputes nothing."""
    if len(reviews) < quota:
        return Status.OPEN, {}
    if all(review.cannot_tell for review in reviews):
        return Status.UNCLEAR, {}
    given = {(name, value) for review in reviews for name, value in review.values.items()}
    answers = Counter(name for name, _ in given)
    agreed = {
        name: value for review in reviews for name, value in review.values.items() if answers[name] == 1
    }
    return Status.AGREED if len(agreed) == len(answers) else Status.DISPUTED, agreed


def find_own_work(
    actor: Actor, item_id: UUID, task: Task
) -> tuple[QueueItem, Assignment | None, Judgment | None]:
    item = find_item(actor.project, item_id)
    require_participant(actor, item.queue, task)
    # This refuses an erased run or conversation. Otherwise an undo would open its item again.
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
    if not items_with_room(actor, item.queue, task).filter(pk=item.pk).exists():
        cause = (
            "It has all the reviewers that it needs"
            if task == Task.REVIEW
            else "It is neither disputed nor stranded, or another adjudicator has it"
        )
        raise Refusal("item_taken", f"{cause}. Go on to the next item.", 409)


def append_review(
    actor: Actor,
    item: QueueItem,
    answers: dict[str, dict[str, Any]],
    earlier: Judgment | None,
    **columns: Any,
) -> Judgment:
    subject = subject_of(actor.project, item)
    if item.queue.blind:
        columns |= what_was_seen(actor, item, columns.get("task", Task.REVIEW))
    return append_judgment(actor, subject, answers, earlier, item=item, rubric=item.queue.rubric, **columns)


def already_seen(actor: Actor, task: Task) -> Q:
    """A filter for the items of which the person has been shown what this task hides."""
    user = user_pk(actor)
    seen = Sighting.across_projects.filter(item=OuterRef("pk"), user=user)
    # An earlier judgment with scores in sight counts too, whichever queue it was made in, if any.
    earlier = Judgment.across_projects.filter(run=OuterRef("run"), user=user, saw_scores=True)
    if task == Task.ADJUDICATE:
        seen = seen.filter(of_scores=True)
        earlier = earlier.exclude(item=OuterRef("pk"))
    return Q(Exists(seen)) | Q(Exists(earlier))


def what_was_seen(actor: Actor, item: QueueItem, task: Task) -> dict[str, bool]:
    looked = QueueItem.across_projects.filter(already_seen(actor, task), pk=item.pk).exists()
    if task == Task.ADJUDICATE:
        return {"saw_scores": looked, "saw_labels": True}
    # A page that shows scores has the labels a click away, and the reverse, so both count as seen.
    looked = looked or was_settled_without(item, user_pk(actor))
    return {"saw_scores": looked, "saw_labels": looked}
