"""Create, fill and change queues, and copy a queue's settled items into a dataset."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from django.db.models import Q
from django.utils import timezone
from pydantic import Field

from annotations.blind_review import visible_items
from annotations.judgments.storage import settle_item
from annotations.models import Judgment, Queue, QueueItem, Task
from annotations.queues.assignments import (
    require_open,
    stranded_items,
    stranded_warning,
    stranded_with_a_label,
)
from annotations.queues.queries import find_queue, queue_view
from annotations.queues.schemas import Fill, Filled, NewQueue, QueueRef, QueueView
from annotations.queues.selection import candidates, fill_queue
from annotations.rubrics.queries import RUBRICS
from annotations.rubrics.schemas import RubricQuestion
from evals.datasets.drafts import IncomingCase, add_to_draft, plan_adding
from evals.datasets.schemas import CasesAdded, IntoDataset
from evals.results.subjects import Subject, counted_subjects
from evals.scoring.kinds import SubjectKind
from portal.core.actors import Actor
from portal.core.bulk import in_batches
from portal.core.models import Membership
from portal.core.people.schemas import Email
from portal.core.people.verification import require_may_hold_role
from portal.core.registry.arguments import Name, invalid_argument
from portal.core.registry.operation import Plan, Write, register
from portal.core.scopes import Role, Scope
from portal.runs.erasure.tombstones import has_erased_turn
from portal.runs.models import StoredRun
from portal.runs.storage import at_revision
from replayproof.common.refusals import Refusal, did_you_mean
from replayproof.common.text import counted

MANAGE_SCOPES = (Scope.EVALS_WRITE, Scope.SCORES_READ)


def staffing_effects(actor: Actor, queue: Queue, before: Queue | None = None) -> list[str]:
    """Describe who will review. Refuse a change that leaves the queue with too few reviewers."""
    able = set(Membership.of(actor.project).exclude(role=Role.VIEWER).values_list("user__email", flat=True))
    for field in ("reviewers", "adjudicators"):
        allowed = able.union(getattr(before, field, ()))
        if outsider := next((email for email in getattr(queue, field) if email not in allowed), None):
            hint = did_you_mean(outsider, able) or " Invite them, or change their role."
            raise invalid_argument(field, f"{outsider} is no reviewer or admin of this project.{hint}")
    kept = able.intersection(before.reviewers) if before else set()
    if 0 < len(set(queue.reviewers)) < queue.reviewers_per_item and not (kept and kept <= {*queue.reviewers}):
        raise invalid_argument(
            "reviewers", f"Name at least {queue.reviewers_per_item}, or none for everyone."
        )
    effects = []
    if len(able) < queue.reviewers_per_item:
        effects.append(
            f"Each item needs {queue.reviewers_per_item} reviewers, and the project has only {len(able)}."
        )
    named = [*queue.reviewers, *queue.adjudicators]
    for member in Membership.of(actor.project).filter(user__email__in=named):
        require_may_hold_role(actor.project, member.user)
    if queue.blind:
        effects.append(
            "Its reviewers see no score and no other label of an item, anywhere, until they submit."
        )
    if queue.blind and not queue.reviewers:
        effects.append(
            "An admin still sees its scores until they take or label an item. "
            "Their label is not blind on an item whose scores or labels they have opened by then."
        )
    return effects


def fill_effects(actor: Actor, queue: Queue, fill: Fill) -> list[str]:
    found = len(candidates(actor, queue, fill))
    # An audit draws from stored results, and takes no filter.
    if not (actor.reads_traces or queue.audited):
        most = counted_subjects(fill.count, queue.subject_kind)
        return [f"Adds up to {most}. How many match needs traces:read."]
    if fill.source == QueueItem.Source.STANDING:
        return [
            f"{counted_subjects(found, queue.subject_kind)} match now.",
            f"These and later ones are added while fewer than {fill.count:,} are open.",
        ]
    added = counted_subjects(min(found, fill.count), queue.subject_kind)
    which = "drawn at random" if fill.source == QueueItem.Source.RANDOM else "the newest"
    return [f"Adds {added}, {which}. The matches that are not in the queue yet number {found:,}."]


def fill_and_describe(actor: Actor, queue: Queue, fill: Fill | None) -> Filled:
    added = fill_queue(actor, queue, fill) if fill else 0
    return Filled(**dict(queue_view(actor, queue)), added=added)


@register
class CreateQueue(Write[NewQueue, Filled]):
    """Create a queue of runs or conversations for people to label."""

    name = "create_review_queue"
    route = "/review/queues"
    command = "review queues create"
    scopes = MANAGE_SCOPES
    # In the audit log, a filter by score would tell an admin who reviews this queue what the judge said.
    audits_details = False

    def plan(self, actor: Actor, arguments: NewQueue) -> Plan:
        queue = _new_queue(actor, arguments)
        adding = fill_effects(actor, queue, arguments.fill) if arguments.fill else ["It starts empty."]
        proposed = arguments.model_dump(mode="json", exclude_none=True) | {"rubric": str(queue.rubric)}
        return Plan(before=None, proposed=proposed, effects=adding + staffing_effects(actor, queue))

    def apply(self, actor: Actor, arguments: NewQueue) -> Filled:
        queue = _new_queue(actor, arguments)
        queue.save()
        return fill_and_describe(actor, queue, arguments.fill)

    def summarise(self, arguments: NewQueue, receipt: Filled) -> str:
        added = counted_subjects(receipt.added, receipt.subject_kind)
        return f"Created the queue “{receipt.name}” with {added}."


def _new_queue(actor: Actor, wanted: NewQueue) -> Queue:
    rubric = RUBRICS.find(actor.project, wanted.rubric.rubric_id, wanted.rubric.version)
    columns = wanted.model_dump(mode="json", exclude={"rubric", "fill"})
    return Queue(project=actor.project, rubric=rubric, created_by=actor.label, **columns)


class QueueAddition(Fill, QueueRef):
    pass


@register
class FillQueue(Write[QueueAddition, Filled]):
    """Add runs or conversations to a queue. One that is in it already is not added again."""

    name = "fill_review_queue"
    route = "/review/queues/{queue_id}/items"
    command = "review queues add"
    scopes = MANAGE_SCOPES
    audits_details = CreateQueue.audits_details

    def plan(self, actor: Actor, arguments: QueueAddition) -> Plan:
        queue = _open_queue(actor, arguments)
        proposed = {"queue": queue.name} | arguments.model_dump(
            mode="json", exclude_none=True, exclude={"queue_id"}
        )
        return Plan(before=None, proposed=proposed, effects=fill_effects(actor, queue, arguments))

    def apply(self, actor: Actor, arguments: QueueAddition) -> Filled:
        return fill_and_describe(actor, _open_queue(actor, arguments), arguments)

    def summarise(self, arguments: QueueAddition, receipt: Filled) -> str:
        return f"Added {counted_subjects(receipt.added, receipt.subject_kind)} to “{receipt.name}”."


class QueueChange(QueueRef):
    """What is left out stays as it is."""

    name: Name | None = None
    reviewers: list[Email] | None = Field(
        None, max_length=200, description="Empty for every reviewer, and any admin who begins."
    )
    adjudicators: list[Email] | None = Field(None, max_length=200, description="Empty for every admin.")
    stop_standing_filter: bool = False
    settle_stranded: bool = Field(
        False,
        description="Settle the stranded items with the labels given so far.",
        exclude_if=lambda given: not given,
    )
    close: bool = Field(False, description="For good: it then takes no label and hides nothing.")


@register
class UpdateQueue(Write[QueueChange, QueueView]):
    """Rename a queue, change its people, settle its stranded items, stop its standing filter or close it."""

    name = "update_review_queue"
    method = "PUT"
    route = "/review/queues/{queue_id}"
    command = "review queues update"
    scopes = MANAGE_SCOPES

    def plan(self, actor: Actor, arguments: QueueChange) -> Plan:
        before, queue = _open_queue(actor, arguments), _changed(actor, arguments)
        effects, proposed, settled = [], _settings(queue), 0
        if arguments.settle_stranded:
            settled = proposed["items_to_settle"] = stranded_with_a_label(queue).count()
            effects.append(f"Settles {counted(settled, 'stranded item')} with the labels given so far.")
        if arguments.close:
            effects.append("It is closed for good. Its labels stay, and what it hid can be seen.")
        else:
            effects += ["Its labels stay as they are.", *staffing_effects(actor, queue, before)]
            if left := stranded_items(queue).count() - settled:
                effects.append(stranded_warning(queue, left))
        return Plan(before=_settings(before), proposed=proposed, effects=effects)

    def apply(self, actor: Actor, arguments: QueueChange) -> QueueView:
        queue = _changed(actor, arguments)
        for item in stranded_with_a_label(queue) if arguments.settle_stranded else ():
            item.reviewers_needed = item.labels
            settle_item(item)
        queue.save()
        return queue_view(actor, queue)

    def summarise(self, arguments: QueueChange, receipt: QueueView) -> str:
        return f"{'Closed' if arguments.close else 'Changed'} the queue “{receipt.name}”."


def _open_queue(actor: Actor, wanted: QueueRef) -> Queue:
    queue = find_queue(actor.project, wanted.queue_id)
    require_open(queue)
    return queue


def _changed(actor: Actor, wanted: QueueChange) -> Queue:
    queue = _open_queue(actor, wanted)
    changes = wanted.model_dump(include={"name", "reviewers", "adjudicators"}, exclude_none=True)
    for name, value in changes.items():
        setattr(queue, name, value)
    if wanted.stop_standing_filter or wanted.close:
        queue.standing_filter = queue.standing_limit = None
    if wanted.close:
        queue.closed_at = timezone.now()
    return queue


def _settings(queue: Queue) -> dict[str, Any]:
    kept = {name: getattr(queue, name) for name in ("name", "reviewers", "adjudicators")}
    return kept | {"standing_filter": queue.standing_limit is not None, "closed": queue.closed_at is not None}


LEFT_OUT = {
    "unfinished": "not yet fully reviewed",
    "disputed": "disputed",
    "unanswered": "with no final answer to the question",
    "other_label": "with another label",
    "hidden": "that you have yet to review blind in another queue",
    "erased": "erased",
}


class ReviewedToAdd(IntoDataset, QueueRef):
    metric_name: Name | None = Field(
        None, description="The question whose answer is the label. By default, the rubric's first."
    )
    labels: list[Name] = Field([], max_length=30, description="Only items with these labels, such as fail.")


class AddedFromQueue(CasesAdded):
    left_out: dict[str, int] = Field(description=f"Items by reason: {', '.join(LEFT_OUT)}.")


@dataclass(frozen=True)
class _Reviewed:
    queue: Queue
    metric_name: str
    cases: list[IncomingCase]
    left_out: dict[str, int]

    def omissions(self) -> list[str]:
        counts = [f"{count:,} {LEFT_OUT[reason]}" for reason, count in self.left_out.items() if count]
        return [f"Left out: {', '.join(counts)}."] if counts else []


@register
class AddReviewedCases(Write[ReviewedToAdd, AddedFromQueue]):
    """Add a queue's settled items to a dataset's draft, with the final label as the expected one."""

    name = "add_reviewed_dataset_cases"
    route = "/evaluation/datasets/{dataset_id}/reviewed-cases"
    command = "evals datasets add-reviewed"
    scopes = (Scope.EVALS_WRITE, Scope.SCORES_READ, Scope.TRACES_READ)

    def plan(self, actor: Actor, arguments: ReviewedToAdd) -> Plan:
        found = _reviewed(actor, arguments)
        adding = plan_adding(actor, arguments, found.cases)
        effects = [
            f"Each case expects the final answer to {found.metric_name}, and copies the spans as reviewed.",
            *found.omissions(),
            *adding.effects,
        ]
        proposed = adding.proposed | {
            "queue": found.queue.name,
            "metric_name": found.metric_name,
            "labels": arguments.labels or "all",
        }
        return Plan(before=None, proposed=proposed, effects=effects)

    def apply(self, actor: Actor, arguments: ReviewedToAdd) -> AddedFromQueue:
        found = _reviewed(actor, arguments)
        source = f"The queue {found.queue.name}, on {found.metric_name}"
        added = add_to_draft(actor, arguments, found.cases, source)
        return AddedFromQueue(**dict(added), left_out=found.left_out)

    def summarise(self, arguments: ReviewedToAdd, receipt: AddedFromQueue) -> str:
        return f"Added reviewed items to the dataset {receipt.dataset_id}: {receipt}."


def labelling_questions(queue: Queue) -> dict[str, RubricQuestion]:
    return {question.metric_name: question for question in queue.rubric.parsed_questions if question.choices}


def _question(queue: Queue, arguments: ReviewedToAdd) -> tuple[str, set[str]]:
    """The metric name of the question that gives the label, and the labels that are wanted."""
    questions = labelling_questions(queue)
    if not questions:
        raise Refusal("no_labels", "This queue asks only for free text. Add its runs from the run list.")
    name = arguments.metric_name or next(iter(questions))
    if name not in questions:
        raise invalid_argument("metric_name", f"Give one of {', '.join(questions)}.")
    choices = {choice.casefold(): choice for choice in questions[name].choices}
    if any(label.casefold() not in choices for label in arguments.labels):
        raise invalid_argument("labels", f"The labels of {name} are {', '.join(choices.values())}.")
    return name, {choices[label.casefold()] for label in arguments.labels or choices}


def _reviewed(actor: Actor, arguments: ReviewedToAdd) -> _Reviewed:
    queue = find_queue(actor.project, arguments.queue_id)
    metric_name, wanted = _question(queue, arguments)
    known = set(visible_items(actor).filter(queue=queue).values_list("pk", flat=True))
    gone = Q(run__erased_at__isnull=False)
    if queue.subject_kind == SubjectKind.CONVERSATION:
        gone = Q(has_erased_turn(actor.project, "run__conversation_id"))
    erased = set(QueueItem.of(actor.project).filter(gone, queue=queue).values_list("pk", flat=True))
    left_out: Counter[str] = Counter()
    labels: dict[QueueItem, str] = {}
    for item in QueueItem.of(actor.project).filter(queue=queue).order_by("pk"):
        value = item.final.get(metric_name)
        label = f"{value:g}" if isinstance(value, int | float) else value
        if item.pk in erased:
            left_out["erased"] += 1
        elif item.status == QueueItem.Status.OPEN:
            left_out["unfinished"] += 1
        elif item.pk not in known:
            left_out["hidden"] += 1
        elif item.status == QueueItem.Status.DISPUTED and label is None:
            left_out["disputed"] += 1
        elif label not in wanted:
            left_out["unanswered" if label is None else "other_label"] += 1
        else:
            labels[item] = label
    subjects = _as_reviewed(queue, list(labels))
    cases = [IncomingCase.of(subjects[item.pk], expected_label=label) for item, label in labels.items()]
    found = _Reviewed(queue, metric_name, cases, {reason: left_out[reason] for reason in LEFT_OUT})
    if not cases:
        message = [
            "No item of this queue can be added.",
            *found.omissions(),
            "Review more, or widen the labels.",
        ]
        raise Refusal("nothing_to_add", " ".join(message))
    return found


def _as_reviewed(queue: Queue, items: list[QueueItem]) -> dict[int, Subject]:
    """The runs at the revisions that its label is about: the adjudicator's, or the last reviewer's."""
    judgments = Judgment.of(queue.project).filter(Judgment.CURRENT, item__queue=queue).order_by("pk")
    rows = judgments.values_list("item", "task", "run_revisions")
    seen = {item: saw for item, _, saw in sorted(rows, key=lambda row: row[1] == Task.ADJUDICATE)}
    runs: dict[str, StoredRun] = {}
    for ids in in_batches({run_id for item in items for run_id in seen[item.pk]}):
        found = StoredRun.of(queue.project).filter(run_id__in=ids)
        runs |= {row.run_id: row for row in found.defer("span_keys")}

    def subject(item: QueueItem) -> Subject:
        turns = [at_revision(runs[run_id], revision) for run_id, revision in seen[item.pk].items()]
        turns.sort(key=lambda row: (row.occurred_at, row.run_id))
        return Subject(SubjectKind(item.subject_kind), item.subject_ref, turns)

    return {item.pk: subject(item) for item in items}
