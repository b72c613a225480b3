"""Record a person's judgment outside a queue, and lease, submit, skip and undo a queue's items."""

from typing import Annotated, Any, Self
from uuid import UUID

from pydantic import BaseModel, Field, StrictInt, StringConstraints, model_validator

from annotations.judgments.queries import AnnotationView
from annotations.judgments.storage import (
    append_judgment,
    append_review,
    find_own_work,
    require_room,
    settle_item,
)
from annotations.models import Judgment, QueueItem, Task
from annotations.queues.assignments import (
    LEASE,
    OnlyPeople,
    State,
    available_items,
    items_with_room,
    lease_items,
    own_assignments,
    require_participant,
    set_assignment_state,
    user_pk,
)
from annotations.queues.queries import find_item, find_queue, item_views, subject_of
from annotations.queues.schemas import ItemView, QueueRef
from annotations.rubrics.schemas import LONGEST_TEXT, read_answers
from evals.results.subjects import NOUNS, Subject, find_subject, proof_url
from evals.scoring.kinds import SubjectKind
from portal.core.actors import Actor
from portal.core.audit.log import LEASING
from portal.core.registry.arguments import Arguments, Name, invalid_argument
from portal.core.registry.operation import Plan, Write, register
from portal.runs.dialogue import dialogue
from portal.runs.filters import Text
from portal.runs.storage import at_revision, load_run
from portal.traces.run import ToolCall
from replayproof.common.refusals import Refusal
from replayproof.common.text import counted

SPEAKERS = {"user": "The person's message", "assistant": "The agent's message"}


class NewAnnotation(Arguments):
    subject_kind: SubjectKind = SubjectKind.RUN
    subject_ref: Text = Field(description="The run's id, or the conversation's.")
    metric_name: Name = Field(
        description="What you are judging. An evaluator's metric name checks that evaluator."
    )
    numeric_value: float | None = Field(None, ge=-1e12, le=1e12, description="1 is a pass and 0 a fail.")
    label: Name | None = Field(None, description="Such as pass, fail or a category.")
    comment: str = Field("", max_length=LONGEST_TEXT)

    @model_validator(mode="after")
    def _refuse_no_verdict(self) -> Self:
        if self.numeric_value is None and self.label is None:
            raise ValueError("Give numeric_value or label.")
        return self


class AnnotationReceipt(BaseModel):
    annotation: AnnotationView
    proof_url: str


@register
class SubmitAnnotation(OnlyPeople, Write[NewAnnotation, AnnotationReceipt]):
    """Record your own judgment of a run or conversation. Only a signed-in person can."""

    name = "submit_annotation"
    route = "/evaluation/annotations"
    command = "evals annotations add"

    def plan(self, actor: Actor, arguments: NewAnnotation) -> Plan:
        subject, earlier = _find_subject_and_earlier(actor, arguments)
        effects = [f"Records this as the judgment of {actor.label}. It can be revised, but never deleted."]
        if earlier:
            effects.append(f"It replaces your revision {earlier.revision}, which stays in the history.")
        proposed = arguments.model_dump(mode="json") | {"run_revisions": subject.run_revisions}
        return Plan(before=_as_before(earlier) if earlier else None, proposed=proposed, effects=effects)

    def apply(self, actor: Actor, arguments: NewAnnotation) -> AnnotationReceipt:
        subject, earlier = _find_subject_and_earlier(actor, arguments)
        answers = {arguments.metric_name: arguments.model_dump(include={"numeric_value", "label"})}
        judgment = append_judgment(actor, subject, answers, earlier, comment=arguments.comment)
        annotation = AnnotationView.of(actor, judgment.answers.get())
        return AnnotationReceipt(annotation=annotation, proof_url=annotation.proof_url)

    def summarise(self, arguments: NewAnnotation, receipt: AnnotationReceipt) -> str:
        subject = f"{NOUNS[arguments.subject_kind]} {receipt.annotation.subject_ref}"
        return f"Judged {arguments.metric_name} of {subject}."


def _find_subject_and_earlier(actor: Actor, wanted: NewAnnotation) -> tuple[Subject, Judgment | None]:
    subject = find_subject(actor.project, wanted.subject_kind, wanted.subject_ref)
    mine = Judgment.of(actor.project).filter(
        Judgment.CURRENT, user=user_pk(actor), item=None, subject_kind=subject.kind, run__in=subject.rows
    )
    return subject, mine.filter(answers__metric_name=wanted.metric_name).last()


def _as_before(judgment: Judgment) -> dict[str, Any]:
    answer = judgment.answers.get()
    return {
        "numeric_value": answer.numeric_value,
        "label": answer.label,
        "comment": judgment.comment,
        "revision": judgment.revision,
    }


class LeaseRequest(QueueRef):
    task: Task = Task.REVIEW
    count: int = Field(1, ge=0, le=5, description="How many to hold. 0 gives back the ones that you hold.")
    include_skipped: bool = Field(False, description="Bring back the items that you skipped.")


class Leased(BaseModel):
    items: list[ItemView]
    left: int = Field(description="Items that you could still be given, these included.")
    submitted: int
    skipped: int


@register
class LeaseItems(OnlyPeople, Write[LeaseRequest, Leased]):
    """Take the next items of a queue for a few minutes, so that nobody duplicates your work."""

    name = LEASING
    route = "/review/queues/{queue_id}/leases"
    command = "review next"
    limited = False

    def plan(self, actor: Actor, arguments: LeaseRequest) -> Plan:
        require_participant(actor, find_queue(actor.project, arguments.queue_id), arguments.task)
        effect = f"You hold up to {counted(arguments.count, 'item')} for {LEASE.seconds // 60} minutes."
        return Plan(before=None, proposed=arguments.model_dump(mode="json"), effects=[effect])

    def apply(self, actor: Actor, arguments: LeaseRequest) -> Leased:
        queue, task = find_queue(actor.project, arguments.queue_id), arguments.task
        mine = own_assignments(actor, queue, task)
        if arguments.include_skipped:
            mine.filter(state=State.SKIPPED).delete()
        return Leased(
            items=item_views(actor, lease_items(actor, queue, task, arguments.count)),
            left=available_items(actor, queue, task).count(),
            submitted=mine.filter(state=State.SUBMITTED).count(),
            skipped=mine.filter(state=State.SKIPPED, item__in=items_with_room(actor, queue, task)).count(),
        )

    def summarise(self, arguments: LeaseRequest, receipt: Leased) -> str:
        return f"Holds {counted(len(receipt.items), 'item')} of a queue."


class ItemRef(Arguments):
    item_id: UUID


class ItemTask(ItemRef):
    task: Task = Task.REVIEW


class StepRef(Arguments):
    run_id: Text
    position: int = Field(
        ge=1, description="Among the run's messages and tool calls, as its page lists them."
    )


class Review(ItemTask):
    answers: dict[Name, Annotated[str, StringConstraints(max_length=LONGEST_TEXT)] | StrictInt] = Field(
        {}, max_length=20, description='By metric name, such as {"resolved": "pass"}.'
    )
    cannot_tell: bool = Field(False, description="Gives no verdict. Answers to text questions are kept.")
    comment: str = Field("", max_length=LONGEST_TEXT)
    failure_tags: list[Name] = Field([], max_length=30)
    step: StepRef | None = None
    run_revisions: dict[str, int] | None = Field(
        None, description="What you read, if the runs have grown since."
    )
    first: bool = Field(
        False, description="Refuse if you have labelled the item already.", exclude_if=lambda given: not given
    )


class ItemOutcome(BaseModel):
    item_id: UUID
    revision: int | None = Field(description="Of your judgment, if this appended one.")
    proof_url: str


@register
class SubmitReview(OnlyPeople, Write[Review, ItemOutcome]):
    """Answer a queue's rubric for one item, revise your answers, or decide a disputed item for good."""

    name = "submit_review"
    route = "/review/items/{item_id}/judgments"
    command = "review submit"

    def plan(self, actor: Actor, arguments: Review) -> Plan:
        item, assignment, earlier = find_own_work(actor, arguments.item_id, arguments.task)
        if not (assignment and assignment.state == State.SUBMITTED):
            require_room(actor, item, arguments.task)
        elif arguments.first:
            message = (
                "You have labelled this item elsewhere. Look at that label, and save again to replace it."
            )
            raise Refusal("already_submitted", message, 409)
        _, columns = _judgment(actor, item, arguments)
        final = arguments.task == Task.ADJUDICATE
        effect = (
            "Decides the item for good. The reviewers' labels stay." if final else "Records your judgment."
        )
        proposed = arguments.model_dump(mode="json") | {"run_revisions": columns["run_revisions"]}
        return Plan(
            before={"revision": earlier.revision} if earlier else None, proposed=proposed, effects=[effect]
        )

    def apply(self, actor: Actor, arguments: Review) -> ItemOutcome:
        item, _, earlier = find_own_work(actor, arguments.item_id, arguments.task)
        answers, columns = _judgment(actor, item, arguments)
        judgment = append_review(actor, item, answers, earlier, task=arguments.task, **columns)
        set_assignment_state(actor, item, arguments.task, State.SUBMITTED)
        settle_item(item)
        return _outcome(actor, item, judgment)

    def summarise(self, arguments: Review, receipt: ItemOutcome) -> str:
        done = "Adjudicated" if arguments.task == Task.ADJUDICATE else "Labelled"
        return f"{done} the queue item {receipt.item_id}."


@register
class SkipItem(OnlyPeople, Write[ItemTask, ItemOutcome]):
    """Leave an item to the other reviewers."""

    name = "skip_review_item"
    route = "/review/items/{item_id}/skip"
    command = "review skip"
    limited = False

    def plan(self, actor: Actor, arguments: ItemTask) -> Plan:
        _, assignment, _ = find_own_work(actor, arguments.item_id, arguments.task)
        if assignment and assignment.state == State.SUBMITTED:
            raise Refusal("already_submitted", "You have labelled this item. Undo that to skip it.", 409)
        return Plan(
            before=None, proposed=arguments.model_dump(mode="json"), effects=["You are not given it again."]
        )

    def apply(self, actor: Actor, arguments: ItemTask) -> ItemOutcome:
        item = find_item(actor.project, arguments.item_id)
        set_assignment_state(actor, item, arguments.task, State.SKIPPED)
        return _outcome(actor, item, None)

    def summarise(self, arguments: ItemTask, receipt: ItemOutcome) -> str:
        return f"Skipped the queue item {receipt.item_id}."


@register
class UndoReview(OnlyPeople, Write[ItemRef, ItemOutcome]):
    """Take back your label or your skip, and hold the item again. The history keeps the label."""

    name = "undo_review"
    route = "/review/items/{item_id}/undo"
    command = "review undo"
    limited = False

    def plan(self, actor: Actor, arguments: ItemRef) -> Plan:
        item, assignment, earlier = find_own_work(actor, arguments.item_id, Task.REVIEW)
        if assignment is None or assignment.state == State.LEASED:
            raise Refusal("nothing_to_undo", "You have neither labelled nor skipped this item.", 409)
        if assignment.state == State.SKIPPED:
            require_room(actor, item, Task.REVIEW)
        before = {"state": assignment.state, "revision": earlier.revision if earlier else None}
        return Plan(
            before=before,
            proposed={"state": State.LEASED.value},
            effects=["The item is yours to label again."],
        )

    def apply(self, actor: Actor, arguments: ItemRef) -> ItemOutcome:
        item, _, earlier = find_own_work(actor, arguments.item_id, Task.REVIEW)
        withdrawal = None
        if earlier and not earlier.withdrawn:
            no_answers: dict[str, dict[str, Any]] = {
                each.metric_name: {} for each in item.queue.rubric.parsed_questions
            }
            withdrawal = append_review(actor, item, no_answers, earlier, withdrawn=True)
        set_assignment_state(actor, item, Task.REVIEW, State.LEASED)
        settle_item(item)
        return _outcome(actor, item, withdrawal)

    def summarise(self, arguments: ItemRef, receipt: ItemOutcome) -> str:
        return f"Took back their work on the queue item {receipt.item_id}."


def _judgment(
    actor: Actor, item: QueueItem, review: Review
) -> tuple[dict[str, dict[str, Any]], dict[str, Any]]:
    """Validate a review, and return the columns of its answers and those of its judgment."""
    rubric, subject = item.queue.rubric, subject_of(actor.project, item)
    if any(tag not in rubric.failure_tags for tag in review.failure_tags):
        known = ", ".join(rubric.failure_tags) or "none"
        raise invalid_argument("failure_tags", f"The rubric's tags are: {known}.")
    revisions = _seen_revisions(subject, review.run_revisions)
    columns = review.model_dump(include={"cannot_tell", "comment"}) | {
        "failure_tags": list(dict.fromkeys(review.failure_tags)),
        "run_revisions": revisions,
        "step": _resolve_step(subject, revisions, review.step) if review.step else None,
    }
    return read_answers(rubric.parsed_questions, review.answers, review.cannot_tell), columns


def _seen_revisions(subject: Subject, claimed: dict[str, int] | None) -> dict[str, int]:
    now = subject.run_revisions
    if claimed is None:
        return now
    if not claimed or any(not 1 <= revision <= now.get(run_id, 0) for run_id, revision in claimed.items()):
        raise invalid_argument("run_revisions", "These are not revisions of the item's runs. Read it again.")
    return claimed


def _resolve_step(subject: Subject, revisions: dict[str, int], step: StepRef) -> dict[str, Any]:
    row = next((row for row in subject.rows if row.run_id == step.run_id and row.run_id in revisions), None)
    entries = dialogue(load_run(at_revision(row, revisions[row.run_id]))) if row else []
    if step.position > len(entries):
        raise invalid_argument("step", "The item has no such run or position.")
    entry = entries[step.position - 1]
    if isinstance(entry, ToolCall):
        return step.model_dump() | {"name": f"The call of {entry.name[:120]}", "span_id": entry.span_id}
    return step.model_dump() | {"name": SPEAKERS.get(entry.role, "A tool's result"), "span_id": None}


def _outcome(actor: Actor, item: QueueItem, judgment: Judgment | None) -> ItemOutcome:
    url = proof_url(actor, item.subject_kind, item.subject_ref)
    return ItemOutcome(item_id=item.item_id, revision=judgment.revision if judgment else None, proof_url=url)
