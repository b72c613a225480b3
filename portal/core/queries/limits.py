from datetime import date
from typing import Self

from pydantic import BaseModel, Field

from portal.core.actors import Actor
from portal.core.limits import daily_limit, limits_of, today
from portal.core.models import OperationLimit, OperationUse
from portal.core.origins import origin_names
from portal.core.paging import Paged, Pagination, page_of
from portal.core.registry.operation import Read, register
from portal.core.schemas import LimitView
from portal.core.scopes import Scope


class Limits(BaseModel):
    limits: list[LimitView]
    pagination: Pagination


@register
class ListOperationLimits(Read[Paged, Limits]):
    """List the limits on write operations. An origin with none is not limited."""

    name = "list_operation_limits"
    route = "/operation-limits"
    command = "limits list"
    scopes = (Scope.EVALS_READ,)
    columns = ("origin", "name", "daily_writes")
    input = Paged
    output = Limits

    def read(self, actor: Actor, arguments: Paged) -> Limits:
        rows, pagination = page_of(OperationLimit.of(actor.project), actor, arguments)
        names = origin_names(actor.project)
        views = [
            LimitView(origin=row.origin, name=names.get(row.origin), daily_writes=row.daily_writes)
            for row in rows
        ]
        return Limits(limits=views, pagination=pagination)


class UseView(BaseModel):
    day: date
    origin: str
    name: str | None
    writes: int
    left: int | None = Field(description="Today only, and only under a limit.")

    @classmethod
    def of(cls, use: OperationUse, names: dict[str, str], limits: dict[str, int]) -> Self:
        limit = daily_limit(limits, use.origin) if use.day == today() else None
        left = None if limit is None else max(0, limit - use.writes)
        return cls(day=use.day, origin=use.origin, name=names.get(use.origin), writes=use.writes, left=left)


class Uses(BaseModel):
    uses: list[UseView]
    pagination: Pagination


@register
class ListOperationUse(Read[Paged, Uses]):
    """List each origin's write operations by day, newest first."""

    name = "list_operation_use"
    route = "/operation-use"
    command = "limits use"
    scopes = (Scope.EVALS_READ,)
    columns = ("day", "origin", "name", "writes", "left")
    input = Paged
    output = Uses

    def read(self, actor: Actor, arguments: Paged) -> Uses:
        rows, pagination = page_of(OperationUse.of(actor.project), actor, arguments)
        names, limits = origin_names(actor.project), limits_of(actor.project)
        return Uses(uses=[UseView.of(row, names, limits) for row in rows], pagination=pagination)
