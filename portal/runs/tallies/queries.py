"""Reads a period's figures: the stored sums, corrected for the conversations that have changed since."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from django.db.models import F, Max, Min, Q, QuerySet, TextField, Value
from django.db.models.functions import Cast
from django.utils import timezone
from pydantic_core import from_json

from portal.core.models import Project
from portal.runs.models import StoredRun, TalliedConversation, TallyBucket, TallyNote
from portal.runs.tallies.shares import (
    ALL_TIME,
    REACH,
    SOURCES,
    Buckets,
    Moments,
    TallySource,
    count_runs,
    count_shares,
    hour_number,
)

HOUR, DAY = timedelta(hours=1), timedelta(days=1)
LENGTHS = {1: "24 hours", 7: "7 days", 30: "30 days", 90: "90 days"}


@dataclass(frozen=True)
class Period:
    """The stretch of time that the overview shows, cut into buckets of an hour or a day."""

    end: datetime
    days: int

    @property
    def start(self) -> datetime:
        return self.end - self.days * DAY

    @property
    def step(self) -> timedelta:
        return HOUR if self.days == 1 else DAY

    @property
    def unit(self) -> str:
        return "hour" if self.step == HOUR else "day"

    @property
    def buckets(self) -> list[datetime]:
        return [self.start + index * self.step for index in range((self.end - self.start) // self.step)]

    @property
    def lookups(self) -> dict[str, datetime]:
        return {"occurred_at__gte": self.start, "occurred_at__lt": self.end}

    def label(self, bucket: datetime) -> str:
        return f"{bucket:%-d %b, %H:%M}" if self.step == HOUR else f"{bucket:%-d %b}"

    @property
    def axis(self) -> list[str]:
        buckets = self.buckets
        return [self.label(bucket) for bucket in (buckets[0], buckets[len(buckets) // 2], buckets[-1])]

    def window(self, bucket: datetime | None = None) -> dict[str, str]:
        """The whole period, or one bucket, as a list's filter."""
        start, end = (bucket, bucket + self.step) if bucket else (self.start, self.end)
        return {"from": f"{start:%Y-%m-%dT%H:%M}", "to": f"{end:%Y-%m-%dT%H:%M}"}


def period_ending(last: datetime, days: int) -> Period:
    """The period whose last bucket holds that moment."""
    hour = last.replace(minute=0, second=0, microsecond=0)
    return Period(hour + HOUR if days == 1 else hour.replace(hour=0) + DAY, days)


def latest_period(project: Project, days: int | None) -> Period:
    """The period that ends with the latest run, so that uploaded old traces show.

    Without `days`, it is the shortest that holds every run, up to 30 days.
    """
    now = timezone.now()
    # One sender's wrong clock must not move everyone's overview into the future.
    runs = StoredRun.production(project).filter(occurred_at__lt=now + DAY)
    # These are two queries because SQLite answers from the index only when asked for one at a time.
    last = runs.aggregate(time=Max("occurred_at", default=now))["time"]
    first = runs.aggregate(time=Min("occurred_at", default=now))["time"]
    fitting = (length for length in (1, 7) if period_ending(last, length).start <= first)
    return period_ending(last, days or next(fitting, 30))


# The kinds of row in `_snapshot`, besides a bucket, whose kind is its length in hours.
_CHANGED, _SHARE = -1, -2


@dataclass(frozen=True)
class Figures:
    """A period's sums by series. A series with nothing to count is absent."""

    all_time: dict[str, Moments]
    whole: dict[str, Moments]
    by_bucket: dict[datetime, dict[str, Moments]]

    def count(self, series: str, bucket: datetime | None = None) -> int:
        return (self.by_bucket[bucket] if bucket else self.whole).get(series, Moments()).size

    def count_ever(self, series: str) -> int:
        return self.all_time.get(series, Moments()).size


def read_run_figures(project: Project, period: Period) -> Figures:
    """Figures that are exact only for the series of `count_runs`, and stay fast while scores pour in."""
    return read_figures(project, period, sources=[count_runs], with_scored=False)


def read_figures(
    project: Project,
    period: Period,
    *,
    also_changed: QuerySet[Any] | None = None,
    sources: Sequence[TallySource] = SOURCES,
    with_scored: bool = True,
) -> Figures:
    """`also_changed` selects the ids of conversations that `sources` count differently from the workers."""
    hours = period.step // HOUR
    numbers = range(hour_number(period.start) // hours, hour_number(period.end) // hours)
    if len(numbers) > REACH[hours]:
        # The stored products do not reach across a period this long, so count every conversation again.
        also_changed = TalliedConversation.of(project).values("conversation_id")
    buckets, changed, outdated = Buckets({hours: REACH[hours]}), set(), []
    for kind, name, text in _snapshot(project, hours, numbers, also_changed, with_scored):
        if kind == _CHANGED:
            changed.add(name)
        elif kind == _SHARE:
            changed.add(name)
            outdated.append(from_json(text))
        else:
            buckets.sums[kind, int(name)] = from_json(text)
    buckets.add_shares(outdated, -1)
    buckets.reach = {hours: max(REACH[hours], len(numbers))}
    buckets.add_shares(count_shares(project, changed, sources).values())
    return Figures(
        all_time=buckets.over(ALL_TIME[0], range(1)),
        whole=buckets.over(hours, numbers),
        by_bucket={
            bucket: buckets.over(hours, range(number, number + 1))
            for bucket, number in zip(period.buckets, numbers, strict=True)
        },
    )


def _snapshot(
    project: Project, hours: int, numbers: range, also: QuerySet[Any] | None, with_scored: bool
) -> QuerySet[Any]:
    """Read sums, old shares and notes in one statement, so that a worker's commit shows in all or none."""
    notes, nothing = TallyNote.of(project), Value("", TextField())
    named = notes.exclude(conversation_id=None).values("conversation_id")
    # With `of(project)`, SQLite would walk all of the project's runs.
    scored = StoredRun.across_projects.filter(pk__in=notes.values("run_pk")).values("conversation_id")
    noted = [named, scored] if with_scored else [named]
    changed = named.union(*noted[1:], *([] if also is None else [also]))
    name = Cast("conversation_id", TextField())

    def part(rows: QuerySet[Any], kind: Any, name: Any, text: Any) -> QuerySet[Any]:
        labelled: QuerySet[Any] = rows.annotate(kind=kind, label=name, text=text)
        return labelled.values_list("kind", "label", "text")

    stored = TallyBucket.of(project)
    wanted = Q(hours=hours, number__gte=numbers.start, number__lt=numbers.stop)
    sums = F("hours"), Cast("number", TextField()), F("sums_json")
    shares = TalliedConversation.of(project).filter(conversation_id__in=changed)
    parts = [
        part(stored.filter(hours=ALL_TIME[0]), *sums),
        part(shares, Value(_SHARE), name, F("share_json")),
        *(part(rows.distinct(), Value(_CHANGED), name, nothing) for rows in noted),
    ]
    return part(stored.filter(wanted), *sums).union(*parts, all=True)
