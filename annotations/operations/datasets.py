"""A queue's settled items as cases of a dataset, each with its final label as the expected one."""

from collections import Counter
from dataclasses import dataclass

from django.db.models import Q
from pydantic import Field

from annotations.blinding import visible_items
from annotations.lookups import find_queue
from annotations.models import Judgment, Queue, QueueItem, Task
from annotations.questions import Question
from annotations.schemas.queues import QueueRef
from evals.datasets.drafts import Incoming, add_to_draft, plan_adding
from evals.datasets.schemas import Added, IntoDataset
from evals.results.subjects import Subject
from evals.scoring.kinds import SubjectKind
from portal.core.actors import Actor
from portal.core.bulk import in_batches
from portal.core.registry.arguments import Name
from portal.core.registry.operation import Plan, Write, register
from portal.core.scopes import Scope
from portal.runs.erasure.tombstones import has_erased_turn
from portal.runs.models import StoredRun
from portal.runs.storage import at_revision
from replayproof.common.refusals import Refusal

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


class AddedFromQueue(Added):
    left_out: dict[str, int] = Field(description=f"Items by reason: {', '.join(LEFT_OUT)}.")


@dataclass(frozen=True)
class _Reviewed:
    queue: Queue
    metric_name: str
    cases: list[Incoming]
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
    input = ReviewedToAdd
    output = AddedFromQueue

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


def labelling_questions(queue: Queue) -> dict[str, Question]:
    questions = map(Question.model_validate, queue.rubric.questions)
    return {question.metric_name: question for question in questions if question.choices}


def _question(queue: Queue, arguments: ReviewedToAdd) -> tuple[str, set[str]]:
    """Its metric name, and the labels that are wanted."""
    questions = labelling_questions(queue)
    if not questions:
        raise Refusal("no_labels", "This queue asks only for free text. Add its runs from the run list.")
    name = arguments.metric_name or next(iter(questions))
    if name not in questions:
        raise Refusal("invalid_argument", f"metric_name: Give one of {', '.join(questions)}.")
    choices = {choice.casefold(): choice for choice in questions[name].choices}
    if any(label.casefold() not in choices for label in arguments.labels):
        raise Refusal("invalid_argument", f"labels: The labels of {name} are {', '.join(choices.values())}.")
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
    cases = [Incoming.of(subjects[item.pk], expected_label=label) for item, label in labels.items()]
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
    """At the revisions that the adjudicator saw, or else the last reviewer: the label is about those."""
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
