"""The review page, and the endpoint that its script in `static/portal/review/` posts to.

The script sends one action at a time. Each answer renews the person's leases, brings the next items as HTML,
and says what the database now holds, so that the page never shows unsaved work as saved.
"""

from typing import Any, Literal
from uuid import UUID

from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import render
from django.template.loader import render_to_string
from pydantic import Field
from pydantic_core import from_json

from annotations.blind_review import before_showing_labels, unseen_by
from annotations.judgments.operations import ItemOutcome, LeaseItems, SkipItem, SubmitReview, UndoReview
from annotations.judgments.storage import what_was_seen
from annotations.models import Judgment, Queue, QueueItem, Task
from annotations.queues.assignments import State, own_assignments, require_participant, user_pk
from annotations.queues.queries import find_item, find_queue, subject_of
from annotations.rubrics.schemas import LONGEST_TEXT
from evals.results.subjects import proof_path
from portal.core.actors import Actor
from portal.core.pages.forms import page_message
from portal.core.registry.arguments import Arguments, parse_arguments
from portal.core.registry.invoke import apply_at_once
from portal.core.registry.operation import Write
from portal.runs.dialogue import dialogue, instructions_and_history, other_errors
from portal.runs.extensions import extensions
from portal.runs.links import run_path
from portal.runs.storage import load_runs
from replayproof.common.refusals import Refusal, not_found

# A reviewer holds the item on screen and the next one.
HELD = 2
MOST_ENTRIES = 2000
ACTIONS: dict[str, Write[Any, ItemOutcome]] = {
    "submit": SubmitReview(),
    "skip": SkipItem(),
    "undo": UndoReview(),
}


class ReviewPageRequest(Arguments):
    action: Literal["submit", "skip", "undo", "fetch", "unskip", "leave"]
    arguments: dict[str, Any] = {}
    key: str | None = None
    # The person for whom the page was drawn. Someone else may have signed in since, in another tab.
    person: str | None = None
    # The items that the page has loaded already, and an earlier item that it wants to open.
    have: list[UUID] = Field([], max_length=1000)
    open: UUID | None = None
    with_history: bool = False


def review(request: HttpRequest, actor: Actor, queue_id: UUID) -> HttpResponse:
    queue = find_queue(actor.project, queue_id)
    task = Task.ADJUDICATE if request.GET.get("task") == Task.ADJUDICATE else Task.REVIEW
    if request.method == "POST":
        try:
            return JsonResponse(_take_step(request, actor, queue, task))
        except Refusal as refusal:
            error = {"code": refusal.code, "message": page_message(refusal)}
            return JsonResponse({"error": error}, status=refusal.status)
    # Someone who was taken off the queue, or finds it closed, still sees their unsaved text.
    barred = None
    try:
        require_participant(actor, queue, task)
    except Refusal as refusal:
        barred = refusal
    setup = {
        "storage": f"review:{actor.identity}:{queue.queue_id}:{task}",
        "person": actor.identity,
        "adjudicating": task == Task.ADJUDICATE,
        "questions": [
            each.model_dump() | {"choices": each.choices} for each in queue.rubric.parsed_questions
        ],
        "tags": queue.rubric.failure_tags,
        "longest_text": LONGEST_TEXT,
        "barred": barred and barred.message,
    }
    context = {"queue": queue, "setup": setup}
    return render(request, "judgments/review_page.html", context, status=barred.status if barred else 200)


def _take_step(request: HttpRequest, actor: Actor, queue: Queue, task: Task) -> dict[str, Any]:
    try:
        step = parse_arguments(ReviewPageRequest, from_json(request.POST.get("step", "")))
    except ValueError:
        raise Refusal("invalid_json", "The page sent something unreadable. Reload it.") from None
    if step.person not in (None, actor.identity):
        raise Refusal("signed_out", "Someone else has signed in in this browser. Sign in again.", 403)
    if step.action in ACTIONS:
        arguments = step.arguments | ({} if step.action == "undo" else {"task": task})
        apply_at_once(ACTIONS[step.action], actor, arguments, step.key)
    wanted = {"count": 0 if step.action == "leave" else HELD, "include_skipped": step.action == "unskip"}
    leased = apply_at_once(LeaseItems(), actor, {"queue_id": queue.queue_id, "task": task} | wanted)
    held = [item.item_id for item in leased.items]
    fresh = [each for each in held if each not in step.have and each != step.open]
    fresh += [step.open] if step.open else []
    done = own_assignments(actor, queue, task).exclude(state=State.LEASED).order_by("changed_at", "pk")
    return leased.model_dump(exclude={"items"}) | {
        "held": held,
        "items": [_item(request, actor, queue, task, item_id) for item_id in fresh],
        "stored": _stored(actor, queue, task, [*step.have, *fresh]),
        # The page asks for the history again when this count differs from its own.
        "done": done.count(),
        "history": list(done.values_list("item__item_id", flat=True)) if step.with_history else None,
    }


def _item(request: HttpRequest, actor: Actor, queue: Queue, task: Task, item_id: UUID) -> dict[str, Any]:
    item = find_item(actor.project, item_id)
    if item.queue != queue:
        raise not_found("such item in this queue", "Reload the page.")
    try:
        subject = subject_of(actor.project, item)
    except Refusal as refusal:
        if refusal.code != "erased":
            raise
        # An erased item keeps its place in the history, so that Back goes past it.
        html = render_to_string("judgments/review_item.html", {"erased": True}, request)
        return {"id": item.item_id, "html": html, "erased": True}
    room, turns = MOST_ENTRIES, []
    runs = list(load_runs(subject.rows))
    for run in runs:
        entries = dialogue(run)
        shown = {
            "entries": entries[:room],
            "left_out": max(0, len(entries) - room),
            "errors": other_errors(run),
        }
        turns.append(shown | {"run": run, "url": run_path(actor.project, run.run_id)})
        room = max(0, room - len(entries))
    every, labels = Judgment.of(actor.project).filter(Judgment.CURRENT, item=item), []
    if shows_labels := task == Task.ADJUDICATE or not queue.blind:
        unseen = unseen_by(actor, before_showing_labels(actor, [row.pk for row in subject.rows]))
        labels = list(every.exclude(unseen).select_related("user").prefetch_related("answers"))
    context = {
        "queue": queue,
        "turns": turns,
        "given": instructions_and_history(runs[0]),
        "proof_url": proof_path(actor.project, subject.kind, subject.ref),
        "labels": labels,
        "labels_hidden": every.count() - len(labels) if shows_labels else 0,
        "not_blind": queue.blind and what_was_seen(actor, item, task)["saw_scores"],
        "scores": None if queue.blind else extensions.scores.badges(actor, [subject.rows])[0],
        "adjudicating": task == Task.ADJUDICATE,
    }
    return {
        "id": item.item_id,
        "html": render_to_string("judgments/review_item.html", context, request),
        "run_revisions": subject.run_revisions,
    }


def _stored(actor: Actor, queue: Queue, task: Task, item_ids: list[UUID]) -> dict[str, dict[str, Any]]:
    items = list(QueueItem.of(actor.project).filter(queue=queue, item_id__in=item_ids))
    mine = Judgment.of(actor.project).filter(item__in=items, user=user_pk(actor), task=task).order_by("pk")
    judgments = list(mine.prefetch_related("answers"))
    withdrawn = {each.item_id: each.withdrawn for each in judgments}
    said = {each.item_id: _saved(each) for each in judgments if not each.withdrawn}
    return {
        str(item.item_id): {
            "final": item.status == QueueItem.Status.ADJUDICATED,
            "saved": None if withdrawn.get(item.pk) else said.get(item.pk),
            # After an undo, what they wrote is still wanted.
            "withdrawn": said.get(item.pk) if withdrawn.get(item.pk) else None,
        }
        for item in items
    }


def _saved(judgment: Judgment) -> dict[str, Any]:
    """A judgment in the form in which the page would submit it."""
    answers = {
        answer.metric_name: answer.text or answer.label or f"{answer.numeric_value:g}"
        for answer in judgment.answers.all()
        if answer.text or answer.value is not None
    }
    step = judgment.step and {name: judgment.step[name] for name in ("run_id", "position")}
    kept = {name: getattr(judgment, name) for name in ("cannot_tell", "comment", "failure_tags")}
    return kept | {"answers": answers, "step": step}
