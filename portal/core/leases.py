"""How workers claim rows of work, so that each row has one worker and a dead worker's row comes back.

Backfill batches, sampled jobs and replay trials all use this. Each of their tables has a `leased_until`
column and a column that counts the claims.

- A row can be claimed while it is unfinished and `leased_until` has passed.
- A worker claims it with one conditional UPDATE, which moves `leased_until` forward and adds one to the
  count. If several workers try at once, the condition holds for only one of them.
- The count tells a worker whether its row has been taken over since. It also reveals a row that keeps
  killing its workers, which the caller then fails instead of trying it for ever.
- Nothing has to clean up after a dead worker, because its lease simply runs out.

A slow worker's lease can run out too. Two workers may then do the same work, so storing its outcome twice
must be harmless. Work that usually takes longer than a lease renews it.
"""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Generic, TypeVar

from django.db import transaction
from django.db.models import F, Model, QuerySet
from django.utils import timezone

LEASE = timedelta(seconds=30)

Row = TypeVar("Row", bound=Model)


@dataclass(frozen=True)
class Leases(Generic[Row]):
    """The leases on one table of work."""

    unfinished: QuerySet[Row]
    # The name of the column that counts a row's claims.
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
        """Claim up to this many of these claimable rows at once."""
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
        """Give back a row that has to wait, until that time or else the end of its lease.

        Waiting is no failure, so the count of claims starts again.
        """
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
