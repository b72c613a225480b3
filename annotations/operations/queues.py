from typing import Any

from django.utils import timezone
from pydantic import Field

from annotations.filling import candidates, fill_queue
from annotations.judging import settle
from annotations.lookups import find_queue, find_rubric
from annotations.models import Queue, QueueItem
from annotations.people import require_open
from annotations.queries.queues import queue_view
from annotations.schemas.queues import Fill, Filled, NewQueue, QueueRef, QueueView
from annotations.stranding import stranded, stranded_with_a_label, warning
from evals.results.subjects import counted
from portal.core.actors import Actor
from portal.core.models import Membership
from portal.core.people.verification import require_may_hold_role
from portal.core.registry.arguments import Email, Name
from portal.core.registry.operation import Plan, Write, register
from portal.core.scopes import Role, Scope
from replayproof.common.refusals import Refusal, did_you_mean

MANAGING = (Scope.EVALS_WRITE, Scope.SCORES_READ)


def staffing_effects(actor: Actor, queue: Queue, before: Queue | None = None) -> list[str]:
    """Also refuses a queue that its people could never finish, unless it is so already."""
    able = set(Membership.of(actor.project).exclude(role=Role.VIEWER).values_list("user__email", flat=True))
    for field in ("reviewers", "adjudicators"):
        allowed = able.union(getattr(before, field, ()))
        if stranger := next((email for email in getattr(queue, field) if email not in allowed), None):
            hint = did_you_mean(stranger, able) or " Invite them, or change their role."
            raise Refusal(
                "invalid_argument", f"{field}: {stranger} is no reviewer or admin of this project.{hint}"
            )
    kept = able.intersection(before.reviewers) if before else set()
    if 0 < len(set(queue.reviewers)) < queue.reviewers_per_item and not (kept and kept <= {*queue.reviewers}):
        raise Refusal(
            "invalid_argument", f"reviewers: Name at least {queue.reviewers_per_item}, or none for everyone."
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
            "Nothing is hidden from an admin until they begin to review. "
            "Their label is not blind on an item whose scores or labels they have opened by then."
        )
    return effects


def fill_effects(actor: Actor, queue: Queue, fill: Fill) -> list[str]:
    found = len(candidates(actor, queue, fill))
    # An audit draws from stored results, and takes no filter.
    if not (actor.reads_traces or queue.audited):
        return [f"Adds up to {counted(fill.count, queue.subject_kind)}. How many match needs traces:read."]
    added, of = (
        counted(min(found, fill.count), queue.subject_kind),
        f"of the {found:,} that fit and are not in it",
    )
    if fill.source == QueueItem.Source.STANDING:
        return [
            f"{counted(found, queue.subject_kind)} match now.",
            f"These and later ones are added while fewer than {fill.count:,} are open.",
        ]
    return [
        f"Adds {added}, {'drawn at random' if fill.source == QueueItem.Source.RANDOM else 'the newest'} {of}."
    ]


def filled(actor: Actor, queue: Queue, fill: Fill | None) -> Filled:
    added = fill_queue(actor, queue, fill) if fill else 0
    return Filled(**dict(queue_view(actor, queue)), added=added)


@register
class CreateQueue(Write[NewQueue, Filled]):
    """Create a queue of runs or conversations for people to label."""

    name = "create_review_queue"
    route = "/review/queues"
    command = "review queues create"
    scopes = MANAGING
    # A fill by score would tell an admin who reviews the queue what the judge said.
    audits_details = False
    input = NewQueue
    output = Filled

    def plan(self, actor: Actor, arguments: NewQueue) -> Plan:
        queue = _new_queue(actor, arguments)
        adding = fill_effects(actor, queue, arguments.fill) if arguments.fill else ["It starts empty."]
        proposed = arguments.model_dump(mode="json", exclude_none=True) | {"rubric": str(queue.rubric)}
        return Plan(before=None, proposed=proposed, effects=adding + staffing_effects(actor, queue))

    def apply(self, actor: Actor, arguments: NewQueue) -> Filled:
        queue = _new_queue(actor, arguments)
        queue.save()
        return filled(actor, queue, arguments.fill)

    def summarise(self, arguments: NewQueue, receipt: Filled) -> str:
        return f"Created the queue “{receipt.name}” with {counted(receipt.added, receipt.subject_kind)}."


def _new_queue(actor: Actor, wanted: NewQueue) -> Queue:
    rubric = find_rubric(actor.project, **wanted.rubric.model_dump())
    columns = wanted.model_dump(mode="json", exclude={"rubric", "fill"})
    return Queue(project=actor.project, rubric=rubric, created_by=actor.label, **columns)


class Addition(Fill, QueueRef):
    pass


@register
class FillQueue(Write[Addition, Filled]):
    """Add subjects to a queue. One that is in it already is not added again."""

    name = "fill_review_queue"
    route = "/review/queues/{queue_id}/items"
    command = "review queues add"
    scopes = MANAGING
    audits_details = CreateQueue.audits_details
    input = Addition
    output = Filled

    def plan(self, actor: Actor, arguments: Addition) -> Plan:
        queue = _open_queue(actor, arguments)
        proposed = {"queue": queue.name} | arguments.model_dump(
            mode="json", exclude_none=True, exclude={"queue_id"}
        )
        return Plan(before=None, proposed=proposed, effects=fill_effects(actor, queue, arguments))

    def apply(self, actor: Actor, arguments: Addition) -> Filled:
        return filled(actor, _open_queue(actor, arguments), arguments)

    def summarise(self, arguments: Addition, receipt: Filled) -> str:
        return f"Added {counted(receipt.added, receipt.subject_kind)} to “{receipt.name}”."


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
        description="Settle the stranded items with the labels that they have.",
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
    scopes = MANAGING
    input = QueueChange
    output = QueueView

    def plan(self, actor: Actor, arguments: QueueChange) -> Plan:
        before, queue = _open_queue(actor, arguments), _changed(actor, arguments)
        effects, proposed, settled = [], _settings(queue), 0
        if arguments.settle_stranded:
            settled = proposed["items_to_settle"] = stranded_with_a_label(queue).count()
            effects.append(f"Settles {settled:,} stranded item(s) with the labels that they have.")
        if arguments.close:
            effects.append("It is closed for good. Its labels stay, and what it hid can be seen.")
        else:
            effects += ["Its labels stay as they are.", *staffing_effects(actor, queue, before)]
            if left := stranded(queue).count() - settled:
                effects.append(warning(queue, left))
        return Plan(before=_settings(before), proposed=proposed, effects=effects)

    def apply(self, actor: Actor, arguments: QueueChange) -> QueueView:
        queue = _changed(actor, arguments)
        for item in stranded_with_a_label(queue) if arguments.settle_stranded else ():
            item.reviewers_needed = item.labels
            settle(item)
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
    for name, value in wanted.model_dump(
        include={"name", "reviewers", "adjudicators"}, exclude_none=True
    ).items():
        setattr(queue, name, value)
    if wanted.stop_standing_filter or wanted.close:
        queue.standing_filter = queue.standing_limit = None
    if wanted.close:
        queue.closed_at = timezone.now()
    return queue


def _settings(queue: Queue) -> dict[str, Any]:
    kept = {name: getattr(queue, name) for name in ("name", "reviewers", "adjudicators")}
    return kept | {"standing_filter": queue.standing_limit is not None, "closed": queue.closed_at is not None}
