"""How workers are woken, and how they claim rows of work.

The database is the record of what is left to do. The queue only wakes workers, and sweeps find what it lost.

A worker leases a row with one conditional UPDATE, which moves `leased_until` forward and adds one to a count
of claims. A dead worker's lease simply runs out. The count tells a worker whether its row was taken over, and
reveals a row that keeps killing its workers. A slow worker's lease can run out too, so storing an outcome
twice must be harmless. Work that usually takes longer than a lease renews it.
"""

import logging
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Generic, TypeVar

from django.conf import settings
from django.core.cache import cache
from django.db import transaction
from django.db.models import F, Model, QuerySet
from django.utils import timezone
from django.utils.module_loading import import_string
from django_q.tasks import async_task

# A wake-up that is lost with a dead worker stops holding back others after this long.
WAKE_UP_SECONDS = 20
TURN_SECONDS = 2
LEASE = timedelta(seconds=30)

Work = TypeVar("Work")
Row = TypeVar("Row", bound=Model)

SWEEPS: list[Callable[[], None]] = []

logger = logging.getLogger(__name__)


def wake(task: Callable[..., None], *arguments: int) -> None:
    """Have a worker run the task once this transaction commits, unless the same call already waits."""
    path = f"{task.__module__}.{task.__name__}"
    # The work is already recorded, so a sweep finds it if the wake-up fails.
    transaction.on_commit(lambda: _enqueue(path, *arguments), robust=True)


def wake_workers(task: Callable[[int], None], work: QuerySet[Any]) -> None:
    """Wake as many workers as there is work for. The task's argument only tells their wake-ups apart."""
    for worker in range(work[: settings.Q_CLUSTER["workers"]].count()):
        wake(task, worker)


def one_turn(claim: Callable[[], Work | None]) -> Iterator[Work]:
    """Claims work for a short while, and then lets other tasks have the worker."""
    ends = time.monotonic() + TURN_SECONDS
    while time.monotonic() < ends and (work := claim()):
        yield work


def sweep(find_work: Callable[[], None]) -> Callable[[], None]:
    """Register a quick check that every cluster runs every few seconds to pick up abandoned work."""
    SWEEPS.append(find_work)
    return find_work


@contextmanager
def _log_failure() -> Iterator[None]:
    """Log the exception as an object, so the log can leave out its text. django-q2 would keep only text."""
    try:
        yield
    except BaseException:
        logger.exception("A worker's task failed.")
        raise


@_log_failure()
def run_sweeps() -> None:
    """A sweep that fails, as a write does on a full disk, holds up none of the others."""
    with ExitStack() as sweeps:
        for find_work in reversed(SWEEPS):
            sweeps.callback(find_work)


@_log_failure()
def run_woken(path: str, *arguments: int) -> None:
    """The queue stores this function's path, also across an upgrade, so it must not move."""
    cache.delete(_waiting(path, *arguments))
    try:
        task = import_string(path)
    except ImportError:
        # An earlier release queued this under a name that has moved. The sweeps find the same work.
        run_sweeps()
    else:
        task(*arguments)


def _enqueue(path: str, *arguments: int) -> None:
    waiting = _waiting(path, *arguments)
    if waiting not in cache and cache.add(waiting, True, WAKE_UP_SECONDS):
        async_task(f"{__name__}.run_woken", path, *arguments)


def _waiting(path: str, *arguments: int) -> str:
    return ":".join(["waiting", path, *map(str, arguments)])


@dataclass(frozen=True)
class Leases(Generic[Row]):
    """The leases on one table of work, which has a `leased_until` column and a count of claims."""

    unfinished: QuerySet[Row]
    counter: str
    most_claims: int

    def claimable(self) -> QuerySet[Row]:
        return self.unfinished.filter(leased_until__lte=timezone.now())

    def claim(self, candidates: QuerySet[Row]) -> Row | None:
        """Claim the first of these claimable rows that no rival claims sooner."""
        while row := candidates.first():
            if self._lease([row], self.claimable().filter(**{self.counter: self._claims(row)})):
                return row
        return None

    @transaction.atomic
    def claim_many(self, candidates: QuerySet[Row], most: int) -> list[Row]:
        # An UPDATE does not say which rows it changed, so they are locked first. Rows that another
        # transaction holds are skipped, because waiting for them while holding others could deadlock.
        rows = list(candidates.select_for_update(skip_locked=True, of=["self"])[:most])
        self._lease(rows, self.claimable())
        return rows

    def is_exhausted(self, row: Row) -> bool:
        """Whether the claims before this one have used up the row's tries."""
        return self._claims(row) > self.most_claims

    def renew(self, rows: Collection[Row]) -> set[int]:
        """Extend these leases. Return the keys of the rows that are neither finished nor taken over."""
        claims, now = {row.pk: self._claims(row) for row in rows}, timezone.now()
        stored = self.unfinished.filter(pk__in=claims).values_list("pk", self.counter, "leased_until")
        held = {pk: until for pk, count, until in stored if count == claims[pk]}
        for pk, until in held.items():
            # A worker calls this several times a second, so a lease that is nearly new is not written again.
            if until < now + LEASE * 0.8:
                self.unfinished.filter(pk=pk, **{self.counter: claims[pk]}).update(leased_until=now + LEASE)
        return set(held)

    def release(self, row: Row, until: datetime | None = None) -> None:
        """Give back a row that has to wait, which is no failure, so its count of claims starts again."""
        postponed = {"leased_until": until} if until else {}
        self.unfinished.filter(pk=row.pk).update(**{self.counter: 0}, **postponed)

    def _claims(self, row: Row) -> int:
        return int(getattr(row, self.counter))

    def _lease(self, rows: list[Row], condition: QuerySet[Row]) -> bool:
        until = timezone.now() + LEASE
        wanted = condition.filter(pk__in=[row.pk for row in rows])
        if not wanted.update(leased_until=until, **{self.counter: F(self.counter) + 1}):
            return False
        for row in rows:
            vars(row).update({"leased_until": until, self.counter: self._claims(row) + 1})
        return True
