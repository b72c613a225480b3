"""Measures how well two raters, many raters, or a judge and people agree."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from math import fsum, sqrt
from typing import Literal, Self, SupportsFloat, cast

from portal.stats.intervals import Z_95, Interval, wilson

FEWEST_PAIRS = 10
# Pseudo-counts that are added for the interval, half agreeing and half not. Without them, perfect agreement
# would have a standard error of zero.
PSEUDO_PAIRS = 3.0

Level = Literal["nominal", "ordinal", "interval"]
_Table = Mapping[tuple[Hashable, Hashable], float]


@dataclass(frozen=True, slots=True)
class Kappa:
    value: float
    interval: Interval | None
    count: int


@dataclass(frozen=True, slots=True)
class Rate:
    value: float
    interval: Interval
    count: int


@dataclass(frozen=True, slots=True)
class Confusion:
    both_pass: int
    judge_only: int
    human_only: int
    both_fail: int

    def __post_init__(self) -> None:
        if min(self.both_pass, self.judge_only, self.human_only, self.both_fail) < 0:
            raise ValueError(f"A count cannot be negative: {self}.")

    @classmethod
    def of(cls, pairs: Iterable[tuple[bool, bool]]) -> Self:
        """Counts pairs of (human, judge) verdicts."""
        cells = Counter(pairs)
        return cls(cells[True, True], cells[False, True], cells[True, False], cells[False, False])

    @property
    def count(self) -> int:
        return self.both_pass + self.judge_only + self.human_only + self.both_fail

    @property
    def sensitivity(self) -> Rate | None:
        """The share of what people pass that the judge passes too."""
        return _rate(self.both_pass, self.both_pass + self.human_only)

    @property
    def specificity(self) -> Rate | None:
        """The share of what people fail that the judge fails too."""
        return _rate(self.both_fail, self.both_fail + self.judge_only)

    @property
    def kappa(self) -> Kappa | None:
        return _kappa(
            {
                (True, True): self.both_pass,
                (False, True): self.judge_only,
                (True, False): self.human_only,
                (False, False): self.both_fail,
            }
        )


def cohen_kappa(pairs: Sequence[tuple[Hashable, Hashable]]) -> Kappa | None:
    """Returns None unless two different labels occur, since chance alone would then always agree."""
    return _kappa(Counter(pairs))


def krippendorff_alpha(units: Sequence[Sequence[Hashable]], level: Level) -> float | None:
    """Each unit is the values given to one item. Ordinal and interval values must be numbers.

    None unless the items with two or more values hold two different ones between them.
    """
    paired = [unit for unit in units if len(unit) > 1]
    pooled = [value for unit in paired for value in unit]
    totals = Counter(pooled)
    if len(totals) < 2:
        return None
    if level == "nominal":
        within = [_unequal_pairs(unit) / (len(unit) - 1) for unit in paired]
        return 1 - fsum(within) * (len(pooled) - 1) / _unequal_pairs(pooled)
    place = {value: float(cast(SupportsFloat, value)) for value in totals}
    if level == "ordinal":
        # The ordinal distance is the interval distance between mid-ranks.
        below = 0
        for value in sorted(place, key=place.__getitem__):
            place[value] = below + totals[value] / 2
            below += totals[value]
    within = [_squared_gaps([place[value] for value in unit]) / (len(unit) - 1) for unit in paired]
    return 1 - fsum(within) * (len(pooled) - 1) / _squared_gaps([place[value] for value in pooled])


def _unequal_pairs(values: Sequence[Hashable]) -> int:
    return len(values) ** 2 - sum(count**2 for count in Counter(values).values())


def _squared_gaps(values: Sequence[float]) -> float:
    """The sum of squared differences over all pairs, in linear time."""
    mean = fsum(values) / len(values)
    return len(values) * fsum((value - mean) ** 2 for value in values)


def _rate(successes: int, count: int) -> Rate | None:
    return Rate(successes / count, wilson(successes, count), count) if count else None


def _kappa(table: _Table) -> Kappa | None:
    labels = {label for cell, count in table.items() if count for label in cell}
    if len(labels) < 2:
        return None
    count = int(sum(table.values()))
    value, _ = _kappa_and_error(table)
    if count < FEWEST_PAIRS:
        return Kappa(value, None, count)
    agreeing = PSEUDO_PAIRS / 2 / len(labels)
    differing = agreeing / (len(labels) - 1)
    centre, error = _kappa_and_error(
        {
            (a, b): table.get((a, b), 0) + (agreeing if a == b else differing)
            for a, b in product(labels, labels)
        }
    )
    low, high = min(value, centre - Z_95 * error), max(value, centre + Z_95 * error)
    return Kappa(value, Interval(max(-1.0, low), min(1.0, high)), count)


def _kappa_and_error(table: _Table) -> tuple[float, float]:
    """Kappa and its large-sample standard error, by the delta method."""
    count = fsum(table.values())
    labels = {label for cell in table for label in cell}
    first, second = dict.fromkeys(labels, 0.0), dict.fromkeys(labels, 0.0)
    for (a, b), cell in table.items():
        first[a] += cell
        second[b] += cell
    chance = fsum(first[label] * second[label] for label in labels)
    agreed = fsum(cell for (a, b), cell in table.items() if a == b)
    value = (agreed * count - chance) / (count**2 - chance)
    influence = {(a, b): (a == b) - (1 - value) * (second[a] + first[b]) / count for a, b in table}
    mean = fsum(table[cell] * influence[cell] for cell in table) / count
    spread = fsum(table[cell] * (influence[cell] - mean) ** 2 for cell in table)
    return value, sqrt(spread) / (count - chance / count)
