from uuid import UUID

from django.db.models import Exists, OuterRef, QuerySet
from pydantic import BaseModel, Field

from portal.core.actors import Actor
from portal.core.models import Project
from portal.core.paging import Paged, Pagination, page_of
from portal.core.registry.arguments import Arguments
from portal.core.registry.operation import Read, register
from portal.core.scopes import Scope
from portal.runs.erasure.schemas import ErasureView, Id, RetentionView
from portal.runs.erasure.targets import fingerprint
from portal.runs.models import Erasure, ErasureTarget
from replayproof.common.refusals import not_found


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
    input = ErasureQuery
    output = Erasures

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
    input = ErasureRef
    output = ErasureView

    def read(self, actor: Actor, arguments: ErasureRef) -> ErasureView:
        return ErasureView.of(actor, find_erasure(actor.project, arguments.erasure_id))


@register
class GetRetention(Read[Arguments, RetentionView]):
    """Read how long the project keeps its runs, and whether the workers have caught up."""

    name = "get_retention"
    route = "/retention"
    command = "retention get"
    scopes = (Scope.TRACES_ERASE,)
    input = Arguments
    output = RetentionView

    def read(self, actor: Actor, arguments: Arguments) -> RetentionView:
        return RetentionView.of(actor.project)
