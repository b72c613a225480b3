"""Hide scores and labels from the reviewers of blind queues, and record what each person was shown.

An item is hidden from a person once they were chosen for its queue or have begun it, and until they submit.
At other times each look is stored as a `Sighting`, after which their label does not count as blind. So call a
`before_showing_` function whenever scores or labels are about to be shown. The `items_hiding_` functions
record nothing. `evals.results.blind_review` reaches this module through a hook that `admin.py` sets.
"""

from collections.abc import Collection
from typing import Any

from django.db.models import Exists, OuterRef, Q, QuerySet

from annotations.models import Assignment, Judgment, Queue, QueueItem, Sighting, Task
from annotations.queues.assignments import takes_part, user_pk, was_chosen
from evals.models import Result
from evals.results.blind_review import Hidden, Runs, blinding, is_hidden_row, visible
from evals.scoring.kinds import SubjectKind
from portal.core.actors import Actor, ActorKind
from portal.runs.models import StoredRun

_WHOLE = Q(subject_kind=SubjectKind.CONVERSATION)


class _BlindReader:
    """What the project's open blind queues hide from one actor."""

    def __init__(self, actor: Actor) -> None:
        # A connected agent would tell its person what it read, so it is treated as that person.
        self.actor = actor.connected_by or actor
        is_person = self.actor.kind is ActorKind.PERSON
        self.queues = list(Queue.of(actor.project).filter(blind=True, closed_at=None)) if is_person else []

    def _assignments(self) -> QuerySet[Assignment]:
        return Assignment.across_projects.filter(user=user_pk(self.actor))

    def _submitted(self) -> Exists:
        done = {"task": Task.REVIEW, "state": Assignment.State.SUBMITTED}
        return Exists(self._assignments().filter(item=OuterRef("pk"), **done))

    def _blind_in(self, task: Task, reviewed: Collection[int] = ()) -> list[int]:
        able = [queue for queue in self.queues if takes_part(self.actor, queue, task)]
        # A reviewer who may later settle a dispute must not see its scores in between.
        chosen = [
            queue.pk
            for queue in able
            if was_chosen(self.actor, queue, task) or (queue.pk in reviewed and queue.reviewers_per_item > 1)
        ]
        if not (others := [queue for queue in able if queue.pk not in chosen]):
            return chosen
        begun = self._assignments().filter(task=task, item__queue=OuterRef("pk"))
        found = Queue.across_projects.filter(Exists(begun), pk__in=[queue.pk for queue in others])
        return chosen + list(found.values_list("pk", flat=True))

    def hiding(self, scores: bool) -> QuerySet[QueueItem] | None:
        """The items whose scores, or else whose labels, are hidden. None if nothing is."""
        reviewed = self._blind_in(Task.REVIEW)
        # An adjudicator sees the labels, but no score until the item is settled.
        adjudicated = self._blind_in(Task.ADJUDICATE, reviewed) if scores else []
        if not reviewed and not adjudicated:
            return None
        awaiting = Q(~self._submitted(), queue__in=reviewed, status=QueueItem.Status.OPEN)
        unsettled = Q(queue__in=adjudicated, status__in=QueueItem.UNSETTLED)
        return QueueItem.across_projects.filter(awaiting | unsettled)

    def before_showing(self, runs: Runs, scores: bool) -> QuerySet[QueueItem] | None:
        """Record a sighting of each visible item that these runs reveal, and return the hidden items."""
        if not self.queues:
            return None
        hidden, user = self.hiding(scores), user_pk(self.actor)
        known = Sighting.across_projects.filter(item=OuterRef("pk"), user=user, of_scores=scores)
        # Even a total reveals the score of an item that was just submitted, by how much the total moved.
        shown = _items_revealed_by(runs, scores, user) | self._submitted()
        items = QueueItem.across_projects.filter(shown, ~Exists(known), queue__in=self.queues)
        if not scores:
            items = items.filter(_labelled_by_others(user))
        # Look before writing, so that reading a page does not usually wait for the write lock.
        if newly := list(visible(items, hidden).values_list("pk", flat=True)):
            seen = {"project": self.actor.project, "user_id": user, "of_scores": scores}
            sightings = [Sighting(item_id=pk, **seen) for pk in newly]
            Sighting.across_projects.bulk_create(sightings, batch_size=1000, ignore_conflicts=True)
        return hidden


def _in_its_conversation(rows: QuerySet[Any]) -> QuerySet[Any]:
    return rows.filter(
        run__project=OuterRef("project"), run__conversation_id=OuterRef("run__conversation_id")
    )


def _items_revealed_by(runs: Runs, scores: bool, user: int) -> Q:
    """The items on these runs. Another turn's item counts only if a verdict covers the conversation."""
    verdicts = Result.across_projects.all() if scores else Judgment.across_projects.exclude(user=user)
    whole = _WHOLE | Q(Exists(_in_its_conversation(verdicts).filter(_WHOLE)))
    conversations = StoredRun.across_projects.filter(pk__in=runs).values("conversation_id")
    near = Q(run__conversation_id__in=conversations) & whole
    return Q(run__in=runs) | Q(run__in=blinding.siblings_of(runs)) | near


def _labelled_by_others(user: int) -> Q:
    theirs = Judgment.across_projects.exclude(user=user)
    near = _in_its_conversation(theirs)
    on_it = Q(Exists(near.filter(_WHOLE | Q(run=OuterRef("run")))))
    on_a_turn = Q(Exists(near), _WHOLE)
    in_its_replay = Q(Exists(theirs.filter(run__replay_id=OuterRef("run__replay_id"))))
    return on_it | on_a_turn | (Q(run__replay_id__isnull=False) & in_its_replay)


def is_recording(actor: Actor) -> bool:
    return bool(_BlindReader(actor).queues)


def items_hiding_labels(actor: Actor) -> QuerySet[QueueItem] | None:
    return _BlindReader(actor).hiding(scores=False)


def items_hiding_scores(actor: Actor) -> QuerySet[QueueItem] | None:
    return _BlindReader(actor).hiding(scores=True)


def before_showing_scores(actor: Actor, runs: Runs) -> QuerySet[QueueItem] | None:
    return _BlindReader(actor).before_showing(runs, scores=True)


def before_showing_labels(actor: Actor, runs: Runs) -> QuerySet[QueueItem] | None:
    """Also call this before showing an item's status, since "disputed" tells what others said."""
    return _BlindReader(actor).before_showing(runs, scores=False)


def unseen_by(actor: Actor, hidden: Hidden) -> Q:
    """A filter for the judgments that are hidden. A person always sees their own."""
    if hidden is None:
        return Q(pk__in=[])
    return is_hidden_row(hidden) & ~Q(user=user_pk(actor.connected_by or actor))


def visible_judgments(actor: Actor) -> QuerySet[Judgment]:
    return Judgment.of(actor.project).exclude(unseen_by(actor, items_hiding_labels(actor)))


def visible_items(actor: Actor) -> QuerySet[QueueItem]:
    """The items whose outcome the actor may know. A blind queue also hides its runs in other queues."""
    return visible(QueueItem.of(actor.project), items_hiding_labels(actor))
