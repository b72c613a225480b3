"""A period's figures: the stored sums, put right for the conversations that have changed since."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.db.models import F, Q, QuerySet, TextField, Value
from django.db.models.functions import Cast
from pydantic_core import from_json

from portal.core.models import Project
from portal.runs.models import StoredRun, TalliedConversation, TallyBucket, TallyNote
from portal.runs.periods import HOUR, Period
from portal.runs.tallies.shares import SOURCES, Source, count_runs, count_shares, hour_number
from portal.runs.tallies.sums import ALL_TIME, REACH, Buckets, Moments

_CHANGED, _SHARE = -1, -2


@dataclass(frozen=True)
class Figures:
    """By series. One with nothing to count is absent."""

    all_time: dict[str, Moments]
    whole: dict[str, Moments]
    by_bucket: dict[datetime, dict[str, Moments]]

    def count(self, series: str, bucket: datetime | None = None) -> int:
        return (self.by_bucket[bucket] if bucket else self.whole).get(series, Moments()).size

    def count_ever(self, series: str) -> int:
        return self.all_time.get(series, Moments()).size


def read_run_figures(project: Project, period: Period) -> Figures:
    """Right only for the series of `count_runs`, and so no slower while scores pour in."""
    return read_figures(project, period, sources=[count_runs], with_scored=False)


def read_figures(
    project: Project,
    period: Period,
    *,
    also_changed: QuerySet[Any] | None = None,
    sources: Sequence[Source] = SOURCES,
    with_scored: bool = True,
) -> Figures:
    """`also_changed` gives the ids of conversations that `sources` count otherwise than the workers do."""
    hours = period.step // HOUR
    numbers = range(hour_number(period.start) // hours, hour_number(period.end) // hours)
    if len(numbers) > REACH[hours]:
        # Longer than any page shows, so the stored products do not reach across it.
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
    """One statement, so that a worker's commit shows in all of its parts or in none."""
    notes, nothing = TallyNote.of(project), Value("", TextField())
    named = notes.exclude(conversation_id=None).values("conversation_id")
    # Not `of(project)`, for which SQLite would walk all of the project's runs.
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
