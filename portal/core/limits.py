"""Each origin's daily limit on write operations. Callers hold the project's lock."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from datetime import date

from django.db import DatabaseError, connection, transaction
from django.db.models import F
from django.utils import timezone

from portal.core.models import OperationLimit, OperationUse, Project
from portal.core.origins import kind_of
from replayproof.common.refusals import Refusal


def today() -> date:
    """Every limit runs on UTC."""
    return timezone.now().date()


@contextmanager
def failing_closed(code: str, ledger: str) -> Iterator[None]:
    """A ledger that cannot be read or written admits nothing."""
    try:
        # Only a savepoint. A transaction of its own would make a read wait for SQLite's writers.
        with transaction.atomic() if connection.in_atomic_block else nullcontext():
            yield
    except DatabaseError as error:
        message = (
            f"{ledger} cannot be checked, so nothing was done. Try again, or tell the server's operator."
        )
        raise Refusal(code, message, 503) from error


def daily_limit(limits: dict[str, int], origin: str) -> int | None:
    return limits.get(origin, limits.get(f"{kind_of(origin)}:*"))


def limits_of(project: Project) -> dict[str, int]:
    return dict(OperationLimit.of(project).values_list("origin", "daily_writes"))


def writes_left(project: Project, origin: str) -> int | None:
    """None when there is no limit."""
    with failing_closed("limits_unavailable", "The operation limits"):
        limit = daily_limit(limits_of(project), origin)
        if limit is None:
            return None
        used = OperationUse.of(project).filter(day=today(), origin=origin).first()
    return max(0, limit - (used.writes if used else 0))


def charge_writes(project: Project, origin: str, writes: int = 1) -> None:
    with failing_closed("limits_unavailable", "The operation limits"):
        use, _ = OperationUse.across_projects.get_or_create(project=project, day=today(), origin=origin)
        OperationUse.of(project).filter(pk=use.pk).update(writes=F("writes") + writes)


def budget_exceeded() -> Refusal:
    message = "Today's operation limit is used up. It starts again at 00:00 UTC, or an admin can raise it."
    return Refusal("budget_exceeded", message, 429)
