"""Exact tests of whether a rate moved between two sets of independent trials."""

from collections.abc import Iterable
from functools import lru_cache
from math import comb, fsum
from typing import NamedTuple


class Counts(NamedTuple):
    """`before` successes of `before_trials`, against `after` of `after_trials`."""

    before: int
    before_trials: int
    after: int
    after_trials: int


@lru_cache(maxsize=65536)
def fisher(counts: Counts) -> float:
    """Two-sided: the chance of any table no likelier than this one. Integers keep ties exact."""
    ways = _ways(counts)
    return sum(way for way in ways.values() if way <= ways[counts.after]) / sum(ways.values())


def smallest_fisher(counts: Counts) -> float:
    """The least p-value that these trials could give, were their successes split in any other way."""
    total, possible = counts.before + counts.after, _possible(counts)
    ends = (counts._replace(before=total - after, after=after) for after in (possible[0], possible[-1]))
    return min(map(fisher, ends))


def stratified(strata: Iterable[Counts]) -> float:
    """One hypergeometric a stratum, convolved. Twice the smaller tail of all the successes after."""
    chances, observed = [1.0], 0
    for counts in strata:
        ways = _ways(counts)
        total = sum(ways.values())
        observed += counts.after - min(ways)
        summed = [0.0] * (len(chances) + len(ways) - 1)
        for shift, way in enumerate(ways.values()):
            weight = way / total
            for place, chance in enumerate(chances, shift):
                summed[place] += chance * weight
        chances = summed
    return min(1.0, 2 * min(fsum(chances[: observed + 1]), fsum(chances[observed:])))


def _possible(counts: Counts) -> range:
    if not (0 <= counts.before <= counts.before_trials and 0 <= counts.after <= counts.after_trials):
        raise ValueError(f"A rate needs 0 <= successes <= trials, not {counts}.")
    total = counts.before + counts.after
    return range(max(0, total - counts.before_trials), min(total, counts.after_trials) + 1)


def _ways(counts: Counts) -> dict[int, int]:
    """For each number of successes after, in how many ways the trials could have fallen so."""
    total = counts.before + counts.after
    return {
        after: comb(counts.after_trials, after) * comb(counts.before_trials, total - after)
        for after in _possible(counts)
    }
