from uuid import UUID

from django.db.models import Exists, OuterRef, QuerySet

from annotations.models import Queue, QueueItem, RubricVersion
from evals.scoring.kinds import SubjectKind
from evals.subjects import Subject, find_subject
from portal.core.models import Project
from portal.core.refusals import did_you_mean, not_found


def rubric_versions(project: Project, rubric_id: str) -> QuerySet[RubricVersion]:
    return RubricVersion.of(project).filter(rubric_id=rubric_id).order_by("-version")


def newest_rubrics(project: Project) -> QuerySet[RubricVersion]:
    later = RubricVersion.of(project).filter(rubric_id=OuterRef("rubric_id"), version__gt=OuterRef("version"))
    return RubricVersion.of(project).exclude(Exists(later))


def find_rubric(project: Project, rubric_id: str, version: int | None) -> RubricVersion:
    versions = rubric_versions(project, rubric_id)
    if found := (versions.filter(version=version) if version else versions).first():
        return found
    if newest := versions.first():
        raise not_found(f"version {version} of this rubric", f"Its newest is version {newest.version}.")
    hint = did_you_mean(rubric_id, newest_rubrics(project).values_list("rubric_id", flat=True))
    raise not_found("rubric with this id", hint.strip() or "List the rubrics, or create it.")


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
