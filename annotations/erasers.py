"""Erase what reviewers wrote about a run, since it can quote the run. Their labels and numbers stay."""

from collections.abc import Sequence
from typing import Any

from django.db.models import Exists, OuterRef, QuerySet

from annotations.models import Answer, Assignment, Judgment, Queue, QueueItem, RubricVersion
from evals.results.erasers import ERASED, rows_about, turns_read
from evals.scoring.kinds import SubjectKind
from portal.core.bulk import in_batches
from portal.core.models import Project
from portal.runs.erasure.erasers import (
    WHOLE_ROWS,
    ErasureBatch,
    MentionEraser,
    NoteEraser,
    RunEraser,
    ScanStage,
    eraser,
)
from portal.runs.erasure.id_matcher import IdKind
from portal.runs.erasure.targets import NAMESAKES
from portal.runs.models import StoredRun

NAMESAKES.append((IdKind.OTHER, lambda project, name: RubricVersion.of(project).filter(rubric_id=name)))


def _of_judgments_about(rows: QuerySet[Any], runs: QuerySet[StoredRun], path: str = "") -> list[int]:
    """The rows whose judgment read any of these runs. `path` leads from a row to its judgment."""
    # Start from the rows, because people write few of them, while `runs` may be every run that has expired.
    kind = f"{path}subject_kind"
    own = rows.filter(Exists(runs.filter(pk=OuterRef(f"{path}run"))), **{kind: SubjectKind.RUN})
    turns = runs.filter(conversation_id=OuterRef(f"{path}run__conversation_id"))
    whole = rows.filter(Exists(turns), **{kind: SubjectKind.CONVERSATION})
    read = dict(whole.values_list("pk", f"{path}run_revisions"))
    erased_ids: set[str] = set()
    for run_ids in in_batches({run_id for revisions in read.values() for run_id in revisions}):
        erased_ids.update(runs.filter(run_id__in=run_ids).values_list("run_id", flat=True))
    return [*own.values_list("pk", flat=True), *(pk for pk in read if not erased_ids.isdisjoint(read[pk]))]


@eraser
class CommentEraser(NoteEraser):
    place = "reviewers' comments"
    clears = {Judgment: ("comment",)}

    def find(self, project: Project, runs: QuerySet[StoredRun]) -> list[int]:
        return _of_judgments_about(Judgment.of(project).exclude(comment__in=["", ERASED]), runs)

    def erase(self, pks: Sequence[int]) -> None:
        self.redact(Judgment.across_projects.filter(pk__in=pks), comment=ERASED)


@eraser
class TextAnswerEraser(NoteEraser):
    place = "reviewers' text answers"
    clears = {Answer: ("text",)}

    def find(self, project: Project, runs: QuerySet[StoredRun]) -> list[int]:
        written = Answer.of(project).filter(text__isnull=False).exclude(text__in=["", ERASED])
        return _of_judgments_about(written, runs, "judgment__")

    def erase(self, pks: Sequence[int]) -> None:
        self.redact(Answer.across_projects.filter(pk__in=pks), text=ERASED)


@eraser
class StepRefEraser(NoteEraser):
    place = "steps that reviewers pointed at"
    clears = {Judgment: ("step",)}

    def find(self, project: Project, runs: QuerySet[StoredRun]) -> list[int]:
        return _of_judgments_about(Judgment.of(project).filter(step__isnull=False), runs)

    def erase(self, pks: Sequence[int]) -> None:
        self.redact(Judgment.across_projects.filter(pk__in=pks), step=None)


@eraser
class JudgmentEraser(RunEraser[Judgment]):
    place = "judgments' conversation ids"
    clears = {Judgment: ("subject_ref",)}

    def find(self, batch: ErasureBatch) -> list[Judgment]:
        whole = rows_about(Judgment, batch).filter(subject_kind=SubjectKind.CONVERSATION)
        return list(whole.filter(subject_ref__in=batch.aliases).only("pk"))

    def erase(self, batch: ErasureBatch, found: Sequence[Judgment]) -> None:
        self.rename(rows_about(Judgment, batch).filter(subject_kind=SubjectKind.CONVERSATION), batch)

    def pins(self, batch: ErasureBatch) -> set[str]:
        """Also pin the turns that name a user, so that erasing the user later finds the other notes."""
        judged = Judgment.across_projects.filter(run__in=batch.turns.values("pk"))
        named = batch.turns.filter(
            conversation_id__in=judged.values("run__conversation_id"), user_id__isnull=False
        )
        return turns_read(rows_about(Judgment, batch)) | set(named.values_list("run_id", flat=True))


@eraser
class QueueItemEraser(RunEraser[QueueItem]):
    place = "queue items"
    clears = {QueueItem: ("status", "subject_ref"), Assignment: (WHOLE_ROWS,)}

    def find(self, batch: ErasureBatch) -> list[QueueItem]:
        return list(rows_about(QueueItem, batch).only("pk"))

    def erase(self, batch: ErasureBatch, found: Sequence[QueueItem]) -> None:
        items = QueueItem.across_projects.filter(pk__in=[item.pk for item in found])
        self.delete(Assignment.across_projects.filter(item__in=items, state=Assignment.State.LEASED))
        self.redact(items.filter(status__in=QueueItem.UNSETTLED), status=QueueItem.Status.ERASED)
        self.rename(items.filter(subject_kind=SubjectKind.CONVERSATION), batch)


@eraser
class QueueFilterEraser(MentionEraser):
    place = "queues' filters"
    stage = ScanStage.SETTINGS
    clears = {Queue: ("standing_filter", "name")}
