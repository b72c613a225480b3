"""Counts what each conversation adds to the figures, and adds those shares up by hour and by day."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import NamedTuple

from django.db.models import Count, Min, Q, Sum, TextField
from django.db.models.functions import Cast, Left

from portal.core.bulk import in_batches
from portal.core.models import Project
from portal.runs.models import StoredRun, Tombstone
from portal.traces.run import RunStatus

CONVERSATIONS_A_QUERY = 2000
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

# The names of the series. DATED counts runs whose trace recorded a time. BEGUN counts a conversation at its
# first run, if that run is dated.
RUNS, FAILED, DISLIKED, DATED, BEGUN = "runs", "failed", "disliked", "dated", "begun"
# The runs that have not been erased, and their spans.
KEPT, SPANS = "kept", "spans"
# Erased runs. An expired run still counts in every series but KEPT and SPANS, because retention keeps the
# history. A run that was erased on request counts in ERASED only.
EXPIRED, ERASED = "expired", "erased"

# A series, an hour and the amounts. With no hour, the entry counts only in the sums of all time. The amounts
# are either a count, or a count, how many passed and their total. Only the second kind gets an interval.
ShareEntry = tuple[str, int | None, Sequence[int]]
Share = list[ShareEntry]


class ConversationEntry(NamedTuple):
    conversation_id: str
    entry: ShareEntry


TallySource = Callable[[Project, Sequence[str]], Iterable[ConversationEntry]]

# Only the first 13 characters matter, such as "2026-01-31 09", and both databases write those alike.
HOUR_TEXT = Left(Cast("occurred_at", TextField()), 13)


def hour_number(time: datetime) -> int:
    return (time - EPOCH) // timedelta(hours=1)


@lru_cache(maxsize=4096)
def read_hour(text: str) -> int:
    return hour_number(datetime.fromisoformat(text).replace(tzinfo=UTC))


def count_runs(project: Project, conversation_ids: Sequence[str]) -> Iterator[ConversationEntry]:
    included = ~Tombstone.on_request()
    dated = included & Q(time_recorded=True)
    hours = (
        StoredRun.production(project)
        .filter(conversation_id__in=conversation_ids)
        .values_list("conversation_id", HOUR_TEXT)
        .annotate(
            stored=Count("pk"),
            runs=Count("pk", filter=included),
            kept=Count("pk", filter=Q(erased_at=None)),
            spans=Sum("span_count", filter=Q(erased_at=None), default=0),
            failures=Count("pk", filter=included & Q(status=RunStatus.FAILED)),
            disliked=Count("pk", filter=included & Q(sentiment="negative")),
            dated=Count("pk", filter=dated),
            first=Cast(Min("occurred_at", filter=included), TextField()),
            first_dated=Cast(Min("occurred_at", filter=dated), TextField()),
        )
    )
    last = None
    for conversation, text, stored, runs, kept, spans, *counts, first, first_dated in sorted(hours):
        hour, begun = read_hour(text), conversation != last and first == first_dated
        if stored > runs:
            yield ConversationEntry(conversation, (ERASED, hour, (stored - runs,)))
        if not runs:
            continue
        yield ConversationEntry(conversation, (RUNS, hour, (runs, 0, 0)))
        yield ConversationEntry(conversation, (KEPT, None, (kept,)))
        yield ConversationEntry(conversation, (SPANS, None, (spans,)))
        rare = zip((FAILED, DISLIKED, DATED, BEGUN, EXPIRED), (*counts, begun, runs - kept), strict=True)
        for series, count in rare:
            if count:
                yield ConversationEntry(conversation, (series, hour, (int(count),)))
        last = conversation


# The functions that count a share. A higher app adds its own at start.
SOURCES: list[TallySource] = [count_runs]


def count_shares(
    project: Project, conversation_ids: Iterable[str], sources: Sequence[TallySource]
) -> dict[str, Share]:
    """A conversation that has no rows left has an empty share."""
    shares: dict[str, Share] = {each: [] for each in conversation_ids}
    for batch in in_batches(shares, CONVERSATIONS_A_QUERY):
        for source in sources:
            for conversation, entry in source(project, batch):
                shares[conversation].append(entry)
    return shares


# For each bucket length in hours, the number of buckets in the longest period that a page shows.
REACH = {1: 24, 24: 90}
ALL_TIME = (0, 0)

# The key is a gap and a series, such as "0 runs" (see `Buckets`). The value is the first fields of `Moments`.
Sums = dict[str, list[int]]


class Moments(NamedTuple):
    """What a mean and its interval need. The last three fields are products, summed over conversations."""

    size: int = 0
    passed: int = 0
    total: int = 0
    conversations: int = 0
    total_by_total: int = 0
    total_by_size: int = 0
    size_by_size: int = 0


def add_amounts(sums: dict[str, list[int]], key: str, amounts: Sequence[int], sign: int = 1) -> None:
    if (held := sums.get(key)) is None:
        held = sums[key] = [0] * len(amounts)
    for place, amount in enumerate(amounts):
        held[place] += sign * amount


@dataclass
class Buckets:
    """Sums by a bucket's length in hours and its number.

    They are whole numbers, so subtracting a share leaves no rounding error. An interval needs the square of
    each conversation's total, and a conversation can span buckets. So a bucket also keeps its products with
    each earlier bucket, under the gap between the two. A period adds only the products whose buckets both lie
    in it.
    """

    reach: dict[int, int]
    sums: dict[tuple[int, int], Sums] = field(default_factory=lambda: defaultdict(dict))

    def add_shares(self, shares: Iterable[Share], sign: int = 1) -> None:
        for share in shares:
            for series, _, amounts in share:
                add_amounts(self.sums[ALL_TIME], f"0 {series}", amounts[:1], sign)
            for hours in self.reach:
                self._spread(share, hours, sign)

    def _spread(self, share: Share, hours: int, sign: int) -> None:
        clustered: dict[str, dict[int, Sequence[int]]] = defaultdict(dict)
        for series, hour, amounts in share:
            if hour is None:
                continue
            if len(amounts) == 1:
                add_amounts(self.sums[hours, hour // hours], f"0 {series}", amounts, sign)
            elif held := clustered[series].get(hour // hours):
                clustered[series][hour // hours] = [a + b for a, b in zip(held, amounts, strict=True)]
            else:
                clustered[series][hour // hours] = amounts
        for series, by_number in clustered.items():
            self._add_products(series, sorted(by_number.items()), hours, sign)

    def _add_products(
        self, series: str, parts: list[tuple[int, Sequence[int]]], hours: int, sign: int
    ) -> None:
        for place, (number, (size, passed, total)) in enumerate(parts):
            sums = self.sums[hours, number]
            add_amounts(
                sums, f"0 {series}", (size, passed, total, 1, total * total, total * size, size * size), sign
            )
            for back in range(1, place + 1):
                earlier, (size_then, _, total_then) = parts[place - back]
                if number - earlier >= self.reach[hours]:
                    break
                products = 2 * total * total_then, total * size_then + total_then * size, 2 * size * size_then
                # A period that holds the part before this one has counted the conversation already.
                add_amounts(sums, f"{number - earlier} {series}", (0, 0, 0, -(back == 1), *products), sign)

    def over(self, hours: int, numbers: range) -> dict[str, Moments]:
        found: Sums = {}
        for number in numbers:
            for key, amounts in self.sums.get((hours, number), {}).items():
                gap, series = key.split(" ", 1)
                if number - int(gap) in numbers:
                    add_amounts(found, series, amounts)
        return {series: Moments(*amounts) for series, amounts in found.items() if amounts[0]}
