"""The operations that read erasures and retention, and the schemas that they share with the writes."""

from datetime import datetime
from typing import Annotated, Literal, Self
from uuid import UUID

from django.db.models import Exists, OuterRef, QuerySet
from django.utils import timezone
from pydantic import BaseModel, Field, StringConstraints

from portal.core.actors import Actor
from portal.core.models import Project
from portal.core.pages.routes import page_url
from portal.core.pagination import Paged, Pagination, page_of
from portal.core.registry.arguments import Arguments
from portal.core.registry.operation import Read, register
from portal.core.scopes import Scope
from portal.runs.erasure.targets import fingerprint
from portal.runs.erasure.tasks import place_reached
from portal.runs.models import Erasure, ErasureTarget, Retention
from replayproof.common.refusals import not_found

MOST_DAYS = 36_500

# Longer than a filter allows, because any id that a trace brought must be erasable.
Id = Annotated[str, StringConstraints(min_length=1, max_length=10_000)]


class ErasureArguments(Arguments):
    reason: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)] = Field(
        description="Shown on every tombstone for good, such as a ticket's number. Do not name the person."
    )


class ErasureView(BaseModel):
    erasure_id: UUID
    kind: Erasure.Kind
    reason: str
    status: Literal["running", "done"] = Field(description="Copies may remain until it is done.")
    working_on: str | None = Field(description="The place that it has reached.")
    erased: dict[str, int] = Field(description="By place, what has gone so far.")
    requested_by: str
    created_at: datetime
    finished_at: datetime | None
    url: str

    @classmethod
    def of(cls, actor: Actor, row: Erasure) -> Self:
        derived = {
            "status": "done" if row.finished_at else "running",
            "working_on": "runs" if vars(row).get("runs_wait") else place_reached(row),
            "erased": row.counts,
            "url": actor.base_url + page_url(actor, "erasure", row.erasure_id),
        }
        return cls.model_validate(vars(row) | derived)


class RetentionView(BaseModel):
    days: int | None = Field(
        description="How long a run is kept after its last span arrived. Null: for good."
    )
    erase_notes: bool = Field(False, description="Whether what reviewers typed about a run goes with it.")
    status: Literal["off", "due", "caught_up"] = Field(
        description="`due`: the workers have yet to finish a pass."
    )
    caught_up_at: datetime | None = Field(description="When a pass last left nothing that had expired.")

    @classmethod
    def of(cls, project: Project) -> Self:
        if not (row := Retention.of(project).first()):
            return cls(days=None, status="off", caught_up_at=None)
        return cls(
            days=row.days,
            erase_notes=row.erase_notes,
            status="due" if row.due_at <= timezone.now() else "caught_up",
            caught_up_at=row.caught_up_at,
        )


def _erasures(project: Project) -> QuerySet[Erasure]:
    waiting = ErasureTarget.objects.filter(erasure=OuterRef("pk"), waiting=True)
    return Erasure.of(project).annotate(runs_wait=Exists(waiting))


def find_erasure(project: Project, erasure_id: UUID) -> Erasure:
    if found := _erasures(project).filter(erasure_id=erasure_id).first():
        return found
    raise not_found("erasure with this id", "Use an id from `replayproof erasures list`.")


class ErasureQuery(Paged):
    erased_id: Id | None = Field(None, description="Only requests for this run, conversation or user id.")


class Erasures(BaseModel):
    erasures: list[ErasureView]
    pagination: Pagination


@register
class ListErasures(Read[ErasureQuery, Erasures]):
    """List erasures, newest first, with whether each is finished."""

    name = "list_erasures"
    route = "/erasures"
    command = "erasures list"
    scopes = (Scope.TRACES_ERASE,)
    columns = ("erasure_id", "created_at", "kind", "status", "reason")

    def read(self, actor: Actor, arguments: ErasureQuery) -> Erasures:
        found = _erasures(actor.project)
        if arguments.erased_id:
            found = found.filter(fingerprint=fingerprint(actor.project, arguments.erased_id))
        rows, pagination = page_of(found, actor, arguments)
        return Erasures(erasures=[ErasureView.of(actor, row) for row in rows], pagination=pagination)


class ErasureRef(Arguments):
    erasure_id: UUID


@register
class GetErasure(Read[ErasureRef, ErasureView]):
    """Read an erasure's progress, and what has gone."""

    name = "get_erasure"
    route = "/erasures/{erasure_id}/status"
    command = "erasures get"
    scopes = (Scope.TRACES_ERASE,)

    def read(self, actor: Actor, arguments: ErasureRef) -> ErasureView:
        return ErasureView.of(actor, find_erasure(actor.project, arguments.erasure_id))


@register
class GetRetention(Read[Arguments, RetentionView]):
    """Read how long the project keeps its runs, and whether the workers have caught up."""

    name = "get_retention"
    route = "/retention"
    command = "retention get"
    scopes = (Scope.TRACES_ERASE,)

    def read(self, actor: Actor, arguments: Arguments) -> RetentionView:
        return RetentionView.of(actor.project)
