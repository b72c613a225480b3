"""A metric's value over some readings."""

from math import fsum
from typing import NamedTuple

from evals.scoring.gates.definition import counted, is_corrected, percent
from evals.scoring.gates.evidence import Side
from evals.scoring.gates.findings import Figure, Rows, reaches
from portal.stats.agreement import Confusion
from portal.stats.correction import FEWEST_LABELS, corrected_rate
from portal.stats.intervals import Interval, clustered_mean


class Level(NamedTuple):
    value: float
    interval: Interval

    def __str__(self) -> str:
        return f"{percent(self.value)} (95% interval {' to '.join(map(percent, self.interval))})"


def mean_of(rows: Rows, fill: float | None = None) -> Level | None:
    found = clustered_mean([(fsum(scores), len(scores)) for scores in rows.by_case(fill).values()])
    return Level(found.mean, found.interval) if found else None


def level_of(rows: Rows) -> Level | None:
    """Of what was scored."""
    if not is_corrected(rows.metric):
        return mean_of(rows)
    scored = list(rows.scored.all)
    labelled = Confusion.of((each.human, each.value == 1) for each in scored if each.human is not None)
    rest = [each.value == 1 for each in scored if each.human is None]
    found = corrected_rate(labelled, sum(rest), len(rest))
    return Level(found.rate, found.interval) if found else None


def why_no_level(side: Side, rows: Rows, coverage: float) -> str | None:
    if not rows:
        return f"Nothing in the {rows.side} has this metric. Check its name, and what the check selects."
    if not rows.scored:
        return f"None of the {rows.side}'s {counted(len(rows), 'run')} has a score.{rows.commonest_gap}"
    if not is_corrected(rows.metric):
        return None
    if rows.metric not in side.audits:
        return f"No audit drew its sample from all of the {rows.side}'s results. Start one that does."
    drawn, labelled = rows.scored.where(lambda each: each.sampled), _labelled(rows)
    if len(labelled) < FEWEST_LABELS:
        return f"The {rows.side} has {len(labelled)} of the {FEWEST_LABELS} blind labels that it needs."
    if not reaches(len(labelled) / len(drawn), coverage):
        return f"Only {len(labelled):,} of the {len(drawn):,} that the audit drew have a label. Finish it."
    return None


def level_figures(rows: Rows, level: Level | None, prefix: str = "") -> list[Figure]:
    def named(label: str) -> str:
        return f"{prefix} {label}".strip().capitalize()

    return [
        *([rows.scored.figure(named("value"), str(level))] if level else []),
        rows.scored.figure(named("scored"), f"{len(rows.scored):,} of {len(rows):,}"),
        *rows.scored.where(lambda each: each.value != 1).figure_if_any(named("failed")),
        *rows.unscored.figure_if_any(named("missing")),
        *_labelled(rows).figure_if_any(named("blind labels")),
    ]


def _labelled(rows: Rows) -> Rows:
    return rows.scored.where(lambda each: each.human is not None)
