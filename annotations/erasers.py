"""People's labels and numbers stay. What they wrote goes, since it can quote the run."""

from collections.abc import Sequence

from django.db.models import QuerySet

from annotations.models import Answer, Assignment, Judgment, Queue, QueueItem
from evals.erasers.results import ERASED, about, having_read, turns_read
from evals.scoring.kinds import SubjectKind
from portal.core.models import Project
from portal.runs.erasure.erasers import WHOLE_ROWS, Batch, RunEraser, Stage, eraser
from portal.runs.erasure.records import Mentions

Status = QueueItem.Status


@eraser
class Judgments(RunEraser[Judgment]):
    place = "judgments' comments"
    clears = {Judgment: ("comment", "step", "subject_ref"), Answer: ("text",)}

    def find(self, batch: Batch) -> list[Judgment]:
        return having_read(about(Judgment, batch), batch)

    def erase(self, batch: Batch, found: Sequence[Judgment]) -> None:
        pks = [judgment.pk for judgment in found]
        judgments = Judgment.across_projects.filter(pk__in=pks)
        self.redact(judgments.exclude(comment=""), comment=ERASED)
        self.redact(judgments.filter(step__isnull=False), step=None)
        self.redact(Answer.across_projects.filter(judgment__in=pks).exclude(text=None), text=ERASED)
        self.rename(about(Judgment, batch).filter(subject_kind=SubjectKind.CONVERSATION), batch)

    def pins(self, batch: Batch) -> set[str]:
        return turns_read(about(Judgment, batch))


@eraser
class Items(RunEraser[QueueItem]):
    place = "queue items"
    clears = {QueueItem: ("status", "subject_ref"), Assignment: (WHOLE_ROWS,)}

    def find(self, batch: Batch) -> list[QueueItem]:
        return list(about(QueueItem, batch).only("pk"))

    def erase(self, batch: Batch, found: Sequence[QueueItem]) -> None:
        items = QueueItem.across_projects.filter(pk__in=[item.pk for item in found])
        self.delete(Assignment.across_projects.filter(item__in=items, state=Assignment.State.LEASED))
        self.redact(items.filter(status__in=[Status.OPEN, Status.DISPUTED]), status=Status.ERASED)
        self.rename(items.filter(subject_kind=SubjectKind.CONVERSATION), batch)


@eraser
class QueueFilters(Mentions):
    place = "queues' filters"
    stage = Stage.SETTINGS
    clears = {Queue: ("standing_filter",)}

    def rows(self, project: Project) -> QuerySet[Queue]:
        return Queue.of(project).filter(standing_filter__isnull=False)
