"""Reads a backfill's progress, which is summed from its batches."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import Any, Literal, NamedTuple, Self
from uuid import UUID

from django.db.models import Count, Max, Q, Sum
from pydantic import BaseModel, Field

from evals.budgets.pauses import current_pause
from evals.budgets.schemas import PauseView
from evals.evaluators.schemas import EvaluatorRef
from evals.models import Backfill, BackfillBatch
from evals.scoring.kinds import SubjectKind
from portal.core.actors import Actor
from portal.core.pagination import Paged, Pagination, page_of
from portal.core.registry.arguments import Arguments
from portal.core.registry.operation import Read, register
from portal.core.scopes import Scope
from replayproof.common.refusals import not_found


class BatchCause(NamedTuple):
    """Why a batch was refused or failed. Its column holds `code: ` and then one part of the message a line.

    The parts are kept apart because a pause quotes the failures that led to it, which a backfill may already
    list. A cause that has no code, such as a cancellation, is stored as its bare message.
    """

    code: str | None
    parts: list[str]

    @classmethod
    def from_stored(cls, text: str) -> Self:
        code, separator, message = text.partition(": ")
        return cls(code, message.split("\n")) if separator and code.isidentifier() else cls(None, [text])

    @property
    def stored(self) -> str:
        return self.prefix + "\n".join(self.parts)

    @property
    def prefix(self) -> str:
        return f"{self.code}: " if self.code else ""

    def message(self, without: Collection[str] = ()) -> str:
        return " ".join(part for part in self.parts if part not in without)


class BackfillRef(Arguments):
    backfill_id: UUID


class FailureCause(BaseModel):
    code: str
    subjects: int
    message: str


class BackfillView(BaseModel):
    backfill_id: UUID
    evaluator: EvaluatorRef
    subject_kind: SubjectKind
    filter: dict[str, Any]
    rescore: bool = Field(False, description="Whether subjects with a stale result are scored again.")
    status: Literal["running", "done"]
    outcome: Literal["complete", "incomplete", "failed"] | None = Field(
        None,
        description="Once done. `failed`: the judge was called and gave no verdict at all. "
        "`incomplete`: some subjects failed or were refused.",
    )
    total: int
    scored: int = Field(description="Subjects that have a result, the reused ones included.")
    reused: int = Field(description="Subjects that had their result already.")
    unmeasurable: int = Field(description="Subjects that lack the evidence, or that the judge failed on.")
    failed: int = Field(0, description="Of those, the ones that the judge failed on.")
    failures: list[FailureCause] = Field([], description="Why, for each code, the commonest first.")
    refused: int = Field(description="Subjects that could not be tried.")
    refusal: str | None = Field(description="Why, for one of those.")
    refusal_code: str | None = Field(None, description="The code that `refusal` starts with, if it has one.")
    retryable: int = Field(0, description="Failed and refused subjects that a retry would try again.")
    pause: PauseView | None = Field(None, description="Set while it waits for a pause to end.")
    requested_by: str
    created_at: datetime
    finished_at: datetime | None

    @property
    def finished(self) -> int:
        return self.scored + self.unmeasurable + self.refused


_COUNTS = ("scored", "reused", "unmeasurable", "refused")


def backfill_views(backfills: Sequence[Backfill]) -> list[BackfillView]:
    with_progress = Backfill.across_projects.filter(pk__in=[each.pk for each in backfills]).values(
        "pk",
        **{name: Sum(f"batches__{name}", default=0) for name in _COUNTS},
        refusal=Max("batches__refusal"),
        failed=Count("batches__failure"),
        retryable=Count(
            "batches", filter=Q(batches__finished_at__isnull=False) & ~Q(batches__subject_refs=[])
        ),
        unfinished=Count("batches", filter=Q(batches__finished_at=None)),
        last_finish=Max("batches__finished_at"),
    )
    progress = {row["pk"]: row for row in with_progress}
    return [_view(backfill, progress[backfill.pk]) for backfill in backfills]


def _view(backfill: Backfill, progress: Mapping[str, Any]) -> BackfillView:
    running = progress["unfinished"] > 0
    derived = {
        "evaluator": backfill.evaluator.ref,
        "status": "running" if running else "done",
        "outcome": None if running else _outcome(progress),
        "failures": _causes(backfill) if progress["failed"] else [],
        "finished_at": None if running else progress["last_finish"] or backfill.created_at,
    }
    view = BackfillView.model_validate({**vars(backfill), **progress, **derived})
    listed = {failure.message for failure in view.failures}
    if view.refusal:
        cause = BatchCause.from_stored(view.refusal)
        # A refusal that is no more than a listed failure is shown whole, since it would otherwise be empty.
        view.refusal = cause.prefix + (cause.message(without=listed) or cause.message())
        view.refusal_code = cause.code
    if running and (pause := current_pause(backfill.evaluator)):
        message = BatchCause(pause.code, pause.sentences).message(without=listed)
        view.pause = PauseView(code=pause.code, until=pause.until, message=message)
    return view


def _causes(backfill: Backfill) -> list[FailureCause]:
    failed = BackfillBatch.objects.filter(backfill=backfill).exclude(failure=None)
    causes: dict[str, FailureCause] = {}
    for text, subjects in failed.values_list("failure").annotate(n=Count("pk")).order_by("-n", "failure"):
        cause = BatchCause.from_stored(str(text))
        failure = FailureCause(code=cause.code or "", subjects=0, message=cause.message())
        causes.setdefault(failure.code, failure).subjects += subjects
    return sorted(causes.values(), key=lambda cause: -cause.subjects)


def _outcome(progress: Mapping[str, Any]) -> str:
    if progress["failed"] and progress["scored"] == progress["reused"]:
        return "failed"
    return "incomplete" if progress["failed"] or progress["refused"] else "complete"


def find_backfill(actor: Actor, wanted: BackfillRef) -> Backfill:
    if backfill := Backfill.of(actor.project).filter(backfill_id=wanted.backfill_id).first():
        return backfill
    raise not_found("backfill with this id", "List the backfills to find it.")


@register
class GetBackfill(Read[BackfillRef, BackfillView]):
    """Read a backfill's progress."""

    name = "get_backfill"
    route = "/evaluation/backfills/{backfill_id}"
    command = "evals backfills get"
    scopes = (Scope.EVALS_READ,)

    def read(self, actor: Actor, arguments: BackfillRef) -> BackfillView:
        return backfill_views([find_backfill(actor, arguments)])[0]


class BackfillList(BaseModel):
    backfills: list[BackfillView]
    pagination: Pagination


@register
class ListBackfills(Read[Paged, BackfillList]):
    """List backfills and their progress, newest first."""

    name = "list_backfills"
    route = "/evaluation/backfills"
    command = "evals backfills list"
    scopes = (Scope.EVALS_READ,)
    columns = (
        "backfill_id",
        "evaluator.evaluator_id",
        "status",
        "outcome",
        "total",
        "scored",
        "unmeasurable",
        "refused",
    )

    def read(self, actor: Actor, arguments: Paged) -> BackfillList:
        rows, pagination = page_of(Backfill.of(actor.project).select_related("evaluator"), actor, arguments)
        return BackfillList(backfills=backfill_views(rows), pagination=pagination)
