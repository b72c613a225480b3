from uuid import UUID

from django.db.models import QuerySet

from annotations.models import Queue, QueueItem, RubricVersion
from evals.results.subjects import Subject, find_subject
from evals.scoring.kinds import SubjectKind
from portal.core.models import Project
from portal.core.versions import Versioned
from replayproof.common.refusals import not_found

_RUBRICS = Versioned(RubricVersion, "rubric")


def rubric_versions(project: Project, rubric_id: str) -> QuerySet[RubricVersion]:
    return _RUBRICS.versions(project, rubric_id)


def newest_rubrics(project: Project) -> QuerySet[RubricVersion]:
    return _RUBRICS.newest_of_each(project)


def find_rubric(project: Project, rubric_id: str, version: int | None) -> RubricVersion:
    return _RUBRICS.find(project, rubric_id, version)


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
