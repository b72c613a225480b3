"""Appends judgments, and works out what a queue's item then comes to. Callers hold the project's lock."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from annotations.blinding import items_hiding_labels, items_hiding_scores
from annotations.models import Answer, Judgment, QueueItem, Sighting, Task
from annotations.people import user_pk
from evals.results.blind_review import hides
from evals.results.subjects import Subject
from portal.core.actors import Actor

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


def settle(item: QueueItem) -> None:
    judgments = list(Judgment.across_projects.filter(item=item).prefetch_related("answers").order_by("pk"))
    reviews = [each for each in judgments if each.task == Task.REVIEW]
    decision = next((each for each in judgments if each.task == Task.ADJUDICATE), None)
    quota = item.reviewers_needed or item.queue.reviewers_per_item
    item.status, item.final = _outcome(_last_words(reviews), quota)
    # What is said after seeing a score is ignored, even an undo: it would touch just the labels that
    # differed from the judge.
    blind = _last_words([each for each in reviews if not each.saw_scores])[:quota]
    blind_status, item.blind_final = _outcome(blind, quota)
    if decision:
        item.status, item.final = Status.ADJUDICATED, item.final | decision.values
        if blind_status != Status.AGREED and not decision.saw_scores:
            item.blind_final |= decision.values
    item.save()


def was_settled_without(item: QueueItem, user: int) -> bool:
    """Whether others once filled the item, which showed its scores to this person until an undo."""
    reviews = Judgment.across_projects.filter(item=item, task=Task.REVIEW).order_by("pk")
    standing: set[int] = set()
    for reviewer, withdrawn in reviews.values_list("user", "withdrawn"):
        standing = standing - {reviewer} if withdrawn else standing | {reviewer}
        if len(standing - {user}) >= (item.reviewers_needed or item.queue.reviewers_per_item):
            return True
    return False


def _last_words(reviews: Sequence[Judgment]) -> list[Judgment]:
    return [each for each in {each.user_id: each for each in reviews}.values() if not each.withdrawn]


def _outcome(reviews: Sequence[Judgment], quota: int) -> tuple[Status, Values]:
    """Someone who cannot tell, or leaves a question out, disagrees with nobody."""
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
