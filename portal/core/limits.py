"""Daily limits on each origin's writes, by UTC. They are checked and charged under the project's lock."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from datetime import date
from typing import Self

from django.db import DatabaseError, connection, transaction
from django.db.models import F
from django.utils import timezone
from pydantic import BaseModel, Field

from portal.core.actors import Actor, origin_kind, origin_names
from portal.core.models import Membership, OperationLimit, OperationUse, Project
from portal.core.pagination import Paged, Pagination, page_of
from portal.core.registry.arguments import Arguments, Count, OrNone
from portal.core.registry.operation import Plan, Read, Write, register
from portal.core.scopes import Scope
from replayproof.common.refusals import Refusal, not_found


def today() -> date:
    return timezone.now().date()


@contextmanager
def refuse_on_database_error(code: str, ledger: str) -> Iterator[None]:
    """Fail closed: if a ledger cannot be read or written, the work that it limits is refused."""
    try:
        # Use a savepoint, but never start a transaction: that would make a read wait for SQLite's writers.
        with transaction.atomic() if connection.in_atomic_block else nullcontext():
            yield
    except DatabaseError as error:
        message = (
            f"{ledger} cannot be checked, so nothing was done. Try again, or tell the server's operator."
        )
        raise Refusal(code, message, 503) from error


def daily_limit(limits: dict[str, int], origin: str) -> int | None:
    return limits.get(origin, limits.get(f"{origin_kind(origin)}:*"))


def limits_of(project: Project) -> dict[str, int]:
    return dict(OperationLimit.of(project).values_list("origin", "daily_writes"))


def writes_left(project: Project, origin: str) -> int | None:
    """The writes that the origin may still make today, or None if it has no limit."""
    with refuse_on_database_error("limits_unavailable", "The operation limits"):
        limit = daily_limit(limits_of(project), origin)
        if limit is None:
            return None
        used = OperationUse.of(project).filter(day=today(), origin=origin).first()
    return max(0, limit - (used.writes if used else 0))


def charge_writes(project: Project, origin: str, writes: int = 1) -> None:
    with refuse_on_database_error("limits_unavailable", "The operation limits"):
        use, _ = OperationUse.across_projects.get_or_create(project=project, day=today(), origin=origin)
        OperationUse.of(project).filter(pk=use.pk).update(writes=F("writes") + writes)


def budget_exceeded() -> Refusal:
    message = "Today's operation limit is used up. It starts again at 00:00 UTC, or an admin can raise it."
    return Refusal("budget_exceeded", message, 429)


class LimitView(BaseModel):
    origin: str
    name: str | None
    daily_writes: int | None


class NewLimit(Arguments):
    origin: str = Field(
        max_length=300,
        description="workspace, key:KEY_ID, agent:AGENT_ID or person:EMAIL; "
        "or key:*, agent:* or person:* for each one with no limit.",
    )
    daily_writes: OrNone[Count] = Field(description="Write operations a day. `none` removes the limit.")


@register
class SetOperationLimit(Write[NewLimit, LimitView]):
    """Limit how many write operations a key, an agent, a person or the workspace may make in a day."""

    name = "set_operation_limit"
    method = "PUT"
    route = "/operation-limits"
    command = "limits set"
    scopes = (Scope.LIMITS_WRITE,)
    limited = False

    def plan(self, actor: Actor, arguments: NewLimit) -> Plan:
        view = _view(actor, arguments)
        before = view.model_copy(update={"daily_writes": limits_of(actor.project).get(view.origin)})
        if view.daily_writes is None:
            effect = "This limit is removed. A limit on each key, agent or person still holds."
        else:
            effect = f"After {view.daily_writes:,} in a UTC day, writes and sampled jobs are refused."
        return Plan(before=before.model_dump(), proposed=view.model_dump(), effects=[effect])

    def apply(self, actor: Actor, arguments: NewLimit) -> LimitView:
        view = _view(actor, arguments)
        OperationLimit.of(actor.project).filter(origin=view.origin).delete()
        if view.daily_writes is not None:
            OperationLimit(project=actor.project, origin=view.origin, daily_writes=view.daily_writes).save()
        return view

    def summarise(self, arguments: NewLimit, receipt: LimitView) -> str:
        limit = "none" if receipt.daily_writes is None else f"{receipt.daily_writes:,} writes a day"
        return f"Set the operation limit of “{receipt.name}” to {limit}."


def _view(actor: Actor, arguments: NewLimit) -> LimitView:
    origin = arguments.origin.strip().lower()
    if member := Membership.of(actor.project).filter(user__email=origin.removeprefix("person:")).first():
        origin = f"person:{member.user_id}"
    name = origin_names(actor.project).get(origin)
    # A former member's limit can still be removed.
    if name is None and origin not in limits_of(actor.project):
        forms = "workspace, key:KEY_ID, agent:AGENT_ID, person:EMAIL, key:*, agent:* or person:*"
        raise not_found("such origin", f"Give {forms}.")
    return LimitView(origin=origin, name=name, daily_writes=arguments.daily_writes)


class OperationLimits(BaseModel):
    limits: list[LimitView]
    pagination: Pagination


@register
class ListOperationLimits(Read[Paged, OperationLimits]):
    """List the limits on write operations. An origin with none is not limited."""

    name = "list_operation_limits"
    route = "/operation-limits"
    command = "limits list"
    scopes = (Scope.EVALS_READ,)
    columns = ("origin", "name", "daily_writes")

    def read(self, actor: Actor, arguments: Paged) -> OperationLimits:
        rows, pagination = page_of(OperationLimit.of(actor.project), actor, arguments)
        names = origin_names(actor.project)
        views = [
            LimitView(origin=row.origin, name=names.get(row.origin), daily_writes=row.daily_writes)
            for row in rows
        ]
        return OperationLimits(limits=views, pagination=pagination)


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


class OperationUses(BaseModel):
    uses: list[UseView]
    pagination: Pagination


@register
class ListOperationUse(Read[Paged, OperationUses]):
    """List each origin's write operations by day, newest first."""

    name = "list_operation_use"
    route = "/operation-use"
    command = "limits use"
    scopes = (Scope.EVALS_READ,)
    columns = ("day", "origin", "name", "writes", "left")

    def read(self, actor: Actor, arguments: Paged) -> OperationUses:
        rows, pagination = page_of(OperationUse.of(actor.project), actor, arguments)
        names, limits = origin_names(actor.project), limits_of(actor.project)
        return OperationUses(uses=[UseView.of(row, names, limits) for row in rows], pagination=pagination)
