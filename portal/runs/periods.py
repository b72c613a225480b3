"""The stretch of time that the overview shows, cut into hours or days."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from django.db.models import Max, Min
from django.db.models.functions import Trunc
from django.utils import timezone

from portal.core.models import Project
from portal.runs.models import StoredRun

HOUR, DAY = timedelta(hours=1), timedelta(days=1)
LENGTHS = {1: "24 hours", 7: "7 days", 30: "30 days", 90: "90 days"}


@dataclass(frozen=True)
class Period:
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

    def bucket_of(self, column: str) -> Trunc:
        return Trunc(column, self.unit)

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
    """Ends with the latest run, so that uploads show. By default just long enough, up to 30 days."""
    now = timezone.now()
    # One sender's wrong clock must not move everyone's overview into the future.
    runs = StoredRun.production(project).filter(occurred_at__lt=now + DAY)
    # Apart, since SQLite answers from the index only when asked for one of them.
    last = runs.aggregate(time=Max("occurred_at", default=now))["time"]
    first = runs.aggregate(time=Min("occurred_at", default=now))["time"]
    fitting = (length for length in (1, 7) if period_ending(last, length).start <= first)
    return period_ending(last, days or next(fitting, 30))
