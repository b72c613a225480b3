"""Erases what results and judge calls hold of an erased run."""

from collections.abc import Sequence
from typing import Any, TypeVar

from django.db.models import Model, Q, QuerySet

from evals.models import Binding, EvaluatorVersion, PaidAttempt, Result, Unmeasurable
from evals.scoring.kinds import SubjectKind
from portal.runs.erasure.erasers import WHOLE_ROWS, ErasureBatch, RunEraser, eraser

ERASED = "[erased]"

Row = TypeVar("Row", bound=Model)


def rows_about(model: type[Row], batch: ErasureBatch) -> QuerySet[Row]:
    """The rows about these runs or their conversations. A conversation's row can refer to any of its runs."""
    own = Q(run__in=batch.pks) | Q(subject_kind=SubjectKind.CONVERSATION)
    return model._default_manager.filter(own, run__in=batch.turns.values("pk"))


def turns_read(rows: QuerySet[Any]) -> set[str]:
    read = rows.filter(subject_kind=SubjectKind.CONVERSATION).values_list("run_revisions", flat=True)
    return {run_id for revisions in read for run_id in revisions}


def without_text(result: Result) -> list[dict[str, Any]]:
    # A description is erased too if the result compared with a case, because it can quote that case.
    quoted = {"description": ERASED} if result.expectation else {}
    return [check | quoted | {"observed": check["observed"] and ERASED} for check in result.checks]


@eraser
class ResultEraser(RunEraser[Result]):
    place = "results' checks"
    clears = {Result: ("checks", "subject_ref"), Binding: ("costed",)}

    def find(self, batch: ErasureBatch) -> list[Result]:
        return [row for row in rows_about(Result, batch) if not batch.run_ids.isdisjoint(row.run_revisions)]

    def erase(self, batch: ErasureBatch, found: Sequence[Result]) -> None:
        for result in found:
            if (checks := without_text(result)) != result.checks:
                self.redact_row(result, checks=checks)
        self.rename(rows_about(Result, batch).filter(subject_kind=SubjectKind.CONVERSATION), batch)
        # Their cost stays unknown, because no span is left to read it from.
        self.redact(Binding.across_projects.filter(run__in=batch.pks), costed=True)

    def pins(self, batch: ErasureBatch) -> set[str]:
        return turns_read(rows_about(Result, batch))


@eraser
class UnmeasurableEraser(RunEraser[Unmeasurable]):
    place = "reasons for no verdict"
    clears = {Unmeasurable: (WHOLE_ROWS,)}

    def find(self, batch: ErasureBatch) -> list[Unmeasurable]:
        return list(rows_about(Unmeasurable, batch).only("pk"))

    def erase(self, batch: ErasureBatch, found: Sequence[Unmeasurable]) -> None:
        self.delete(rows_about(Unmeasurable, batch))


@eraser
class AttemptEraser(RunEraser[PaidAttempt]):
    """A request is kept only as a digest. The reason for a failure can quote the judge."""

    place = "judge calls"
    clears = {PaidAttempt: ("reason", "subject_ref")}

    def _rows(self, batch: ErasureBatch) -> QuerySet[PaidAttempt]:
        return PaidAttempt.across_projects.filter(
            evaluator__in=EvaluatorVersion.of(batch.project),
            subject_ref__in=batch.run_ids | batch.conversation_ids,
        )

    def find(self, batch: ErasureBatch) -> list[PaidAttempt]:
        return list(self._rows(batch).only("pk"))

    def erase(self, batch: ErasureBatch, found: Sequence[PaidAttempt]) -> None:
        self.redact(self._rows(batch).exclude(reason=None), reason=ERASED)
        self.rename(self._rows(batch), batch)
