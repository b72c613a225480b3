"""Look up queues and items, and report their progress and the agreement between reviewers."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import combinations
from typing import Literal
from uuid import UUID

from django.db.models import Count, QuerySet
from pydantic import BaseModel, Field

from annotations.blind_review import before_showing_labels, items_hiding_labels, visible_judgments
from annotations.models import Answer, Assignment, Judgment, Queue, QueueItem, Task
from annotations.queues.assignments import stranded_items
from annotations.queues.schemas import (
    Agreement,
    ItemView,
    PairAgreement,
    QueueRef,
    QueueReport,
    QueueView,
    ReviewerProgress,
    Statistic,
    TagCount,
)
from annotations.rubrics.schemas import RubricQuestion
from evals.results.blind_review import TOTALS, count_hidden, hidden_notice, visible
from evals.results.subjects import Subject, find_subject, proof_url
from evals.scoring.kinds import SubjectKind
from portal.core.actors import Actor
from portal.core.models import Project
from portal.core.pages.routes import page_url
from portal.core.pagination import Paged, Pagination, page_of
from portal.core.registry.operation import Read, register
from portal.core.scopes import Scope
from portal.stats.agreement import cohen_kappa, krippendorff_alpha
from replayproof.common.refusals import not_found


def queues_of(project: Project) -> QuerySet[Queue]:
    return Queue.of(project).select_related("project", "rubric", "audited")


def find_queue(project: Project, queue_id: UUID) -> Queue:
    if queue := queues_of(project).filter(queue_id=queue_id).first():
        return queue
    raise not_found("queue with this id", "List the queues to find it.")


def find_item(project: Project, item_id: UUID) -> QueueItem:
    if item := QueueItem.of(project).filter(item_id=item_id).select_related("queue__rubric", "run").first():
        return item
    raise not_found("queue item with this id", "Lease an item, or list the queue's items.")


def subject_of(project: Project, item: QueueItem) -> Subject:
    kind = SubjectKind(item.subject_kind)
    return find_subject(
        project, kind, item.run.run_id if kind is SubjectKind.RUN else item.run.conversation_id
    )


def queue_views(actor: Actor, queues: Sequence[Queue]) -> list[QueueView]:
    before_showing_labels(actor, TOTALS)
    counts: dict[int, dict[str, int]] = defaultdict(dict)
    grouped = QueueItem.across_projects.filter(queue__in=queues).values_list("queue", "status")
    for pk, status, count in grouped.annotate(count=Count("pk")):
        counts[pk][status] = count

    def view(queue: Queue) -> QueueView:
        derived = {
            "rubric": queue.rubric.ref,
            # Leave out the filter itself, which could tell a blind reviewer what a judge said.
            "standing": queue.standing_limit is not None,
            "audit_of": queue.audited.ref if queue.audited else None,
            "items": counts[queue.pk],
            "url": actor.base_url + page_url(actor, "queue", queue.queue_id),
        }
        return QueueView.model_validate(vars(queue) | derived)

    return [view(queue) for queue in queues]


def queue_view(actor: Actor, queue: Queue) -> QueueView:
    return queue_views(actor, [queue])[0].model_copy(update={"stranded": stranded_items(queue).count()})


def item_views(actor: Actor, items: Sequence[QueueItem]) -> list[ItemView]:
    settled = [item.run_id for item in items if item.status != QueueItem.Status.OPEN]
    # An open item reveals no labels, so leasing one must not leave a sighting.
    hidden = before_showing_labels(actor, settled) if settled else items_hiding_labels(actor)
    found = visible(QueueItem.across_projects.filter(pk__in=[item.pk for item in items]), hidden)
    known = set(found.values_list("pk", flat=True))

    def view(item: QueueItem) -> ItemView:
        shown = item.pk in known or item.status == QueueItem.Status.OPEN
        url = proof_url(actor, item.subject_kind, item.subject_ref)
        return ItemView.model_validate(
            vars(item) | {"proof_url": url} | ({} if shown else {"status": None, "final": None})
        )

    return [view(item) for item in items]


class Queues(BaseModel):
    queues: list[QueueView]
    pagination: Pagination


@register
class ListQueues(Read[Paged, Queues]):
    """List the review queues and how far each is, newest first."""

    name = "list_review_queues"
    route = "/review/queues"
    command = "review queues list"
    scopes = (Scope.SCORES_READ,)
    columns = ("queue_id", "name", "items.open", "items.agreed", "items.disputed", "items.adjudicated")

    def read(self, actor: Actor, arguments: Paged) -> Queues:
        rows, pagination = page_of(queues_of(actor.project), actor, arguments)
        return Queues(queues=queue_views(actor, rows), pagination=pagination)


class ItemQuery(Paged, QueueRef):
    status: QueueItem.Status | None = None


def matching_items(actor: Actor, query: ItemQuery) -> tuple[QuerySet[QueueItem], int]:
    """The items that match, and how many more might match but have a status that is hidden."""
    items = QueueItem.of(actor.project).filter(queue=find_queue(actor.project, query.queue_id))
    if query.status in (None, QueueItem.Status.OPEN):
        return items.filter(status=query.status) if query.status else items, 0
    hidden, settled = items_hiding_labels(actor), items.exclude(status=QueueItem.Status.OPEN)
    return visible(items, hidden).filter(status=query.status), count_hidden(settled, hidden)


class Items(BaseModel):
    items: list[ItemView]
    hidden: int = Field(description="Items that the `status` filter leaves out, since you are blind to them.")
    warning: str | None
    pagination: Pagination


@register
class ListItems(Read[ItemQuery, Items]):
    """List a queue's items, such as the disputed ones, with their final answers."""

    name = "list_review_items"
    route = "/review/queues/{queue_id}/items"
    command = "review queues items"
    scopes = (Scope.SCORES_READ,)
    columns = ("item_id", "subject_ref", "status")

    def read(self, actor: Actor, arguments: ItemQuery) -> Items:
        found, hidden = matching_items(actor, arguments)
        rows, pagination = page_of(found, actor, arguments)
        views, warning = item_views(actor, rows), hidden_notice(hidden, "item")
        return Items(items=views, hidden=hidden, warning=warning, pagination=pagination)


# The answers to one question, by item and then by reviewer.
Table = dict[int, dict[str, str | float]]


@register
class GetQueue(Read[QueueRef, QueueReport]):
    """Read a queue: progress by reviewer, how well they agree, and the failures that they tagged."""

    name = "get_review_queue"
    route = "/review/queues/{queue_id}"
    command = "review queues get"
    scopes = (Scope.SCORES_READ,)

    def read(self, actor: Actor, arguments: QueueRef) -> QueueReport:
        queue = find_queue(actor.project, arguments.queue_id)
        judgments = visible_judgments(actor).filter(Judgment.CURRENT, item__queue=queue)
        tables: dict[str, Table] = defaultdict(lambda: defaultdict(dict))
        answers = Answer.across_projects.filter(judgment__in=judgments.filter(task=Task.REVIEW))
        columns = "metric_name", "judgment__item", "judgment__user__email", "label", "numeric_value"
        for metric, item, reviewer, label, number in answers.values_list(*columns):
            if (value := number if label is None else label) is not None:
                tables[metric][item][reviewer] = value
        tagged = {(tag, item) for item, tags in judgments.values_list("item", "failure_tags") for tag in tags}
        tags = Counter(sorted(tag for tag, _ in tagged))
        return QueueReport(
            **dict(queue_view(actor, queue)),
            progress=_progress(queue),
            agreement=[
                _agreement(each, tables[each.metric_name])
                for each in queue.rubric.parsed_questions
                if each.choices
            ],
            failure_tags=[TagCount(tag=tag, items=count) for tag, count in tags.most_common()],
            hidden_labels=Judgment.across_projects.filter(Judgment.CURRENT, item__queue=queue).count()
            - judgments.count(),
        )


def _progress(queue: Queue) -> list[ReviewerProgress]:
    assignments = Assignment.across_projects.filter(item__queue=queue).exclude(state=Assignment.State.LEASED)
    rows = assignments.values_list("user__email", "task", "state").annotate(count=Count("pk"))
    counts = Counter({(email, task, state): count for email, task, state, count in rows})
    first = Judgment.across_projects.filter(item__queue=queue, task=Task.REVIEW, revision=1, saw_scores=True)
    not_blind = dict(first.values_list("user__email").annotate(count=Count("pk")))
    return [
        ReviewerProgress(
            reviewer=email,
            submitted=counts[email, Task.REVIEW, Assignment.State.SUBMITTED],
            skipped=counts[email, Task.REVIEW, Assignment.State.SKIPPED],
            not_blind=not_blind.get(email, 0),
            adjudicated=counts[email, Task.ADJUDICATE, Assignment.State.SUBMITTED],
        )
        for email in sorted({email for email, _, _ in counts} | set(queue.reviewers))
    ]


def _agreement(question: RubricQuestion, table: Table) -> Agreement:
    shared: dict[tuple[str, str], list[tuple[str | float, str | float]]] = defaultdict(list)
    for said in table.values():
        for first, second in combinations(sorted(said), 2):
            shared[first, second].append((said[first], said[second]))
    units = [list(said.values()) for said in table.values() if len(said) > 1]
    pairs = [
        PairAgreement(
            reviewers=pair,
            items=len(both),
            same=sum(a == b for a, b in both),
            kappa=Statistic.of(cohen_kappa(both)),
        )
        for pair, both in sorted(shared.items())
    ]
    level: Literal["nominal", "ordinal"] = "ordinal" if question.kind == "scale" else "nominal"
    alpha = krippendorff_alpha(units, level)
    return Agreement(
        metric_name=question.metric_name, level=level, items=len(units), alpha=alpha, pairs=pairs
    )
