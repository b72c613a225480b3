"""Two variants on the same cases. The case is the unit: its repeats are averaged, never pooled."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from math import comb, fsum
from random import Random
from statistics import fmean, quantiles
from typing import TypeVar

from portal.stats.intervals import Interval

RESAMPLES = 9999
# With fewer cases a bootstrap interval misses far more often than it claims.
FEWEST_CASES = 10
# The sign-flip test is exact while each half of the cases has at most this many different sums.
MOST_SUMS = 2**16
# Sums closer than this share of the differences' total size are ties that rounding pulled apart.
TIE = 1e-9

Case = TypeVar("Case", bound=Hashable)


@dataclass(frozen=True, slots=True)
class PairedDifference:
    """After minus before, over the cases that have a score on both sides."""

    mean: float
    interval: Interval | None
    p_value: float
    cases: int
    # Cases with a score on one side only.
    unpaired: int


def mcnemar_mid_p(only_before: int, only_after: int) -> float:
    """Two-sided, from the counts of cases that passed on one side only."""
    if min(only_before, only_after) < 0:
        raise ValueError(f"A count cannot be negative: {only_before}, {only_after}.")
    discordant, fewer = only_before + only_after, min(only_before, only_after)
    below, ways = 0, 1
    for count in range(fewer):
        below += ways
        ways = ways * (discordant - count) // (count + 1)
    return (2 * below + ways) / (1 << discordant)


def paired_difference(
    before: Mapping[Case, Sequence[float]], after: Mapping[Case, Sequence[float]], seed: int = 0
) -> PairedDifference | None:
    """From each case's scores. None when no case has one on both sides."""
    old, new = ({case: fmean(scores) for case, scores in side.items() if scores} for side in (before, after))
    differences = [new[case] - old[case] for case in old if case in new]
    if not differences:
        return None
    return PairedDifference(
        mean=fmean(differences),
        interval=bootstrap_interval(differences, seed),
        p_value=sign_flip(differences, seed),
        cases=len(differences),
        unpaired=len(old.keys() ^ new.keys()),
    )


def sign_flip(differences: Sequence[float], seed: int = 0) -> float:
    """Two-sided. Exact for up to 32 cases that differ, and often for more. Otherwise sampled."""
    sizes = sorted(abs(difference) for difference in differences if difference)
    reach = abs(fsum(differences)) - TIE * fsum(sizes)
    if reach <= 0:
        return 1.0
    first, second = _signed_sums(sizes[::2]), _signed_sums(sizes[1::2])
    if first is None or second is None:
        rng = Random(seed)
        sums = (sum(size if rng.random() < 0.5 else -size for size in sizes) for _ in range(RESAMPLES))
        return (1 + sum(abs(total) >= reach for total in sums)) / (1 + RESAMPLES)
    totals = sorted(second)
    at_least = [*reversed([0, *accumulate(second[total] for total in reversed(totals))])]
    upper = sum(ways * at_least[bisect_left(totals, reach - total)] for total, ways in first.items())
    return 2 * upper / (1 << len(sizes))


def bootstrap_interval(values: Sequence[float], seed: int = 0) -> Interval | None:
    """95% percentile interval of the mean. None for few values, or equal ones: it would overclaim."""
    if len(values) < FEWEST_CASES or max(values) - min(values) <= TIE * max(map(abs, values)):
        return None
    # Sorted, so that the order in which cases were read cannot change the answer.
    ordered, rng = sorted(values), Random(seed)
    means = [fmean(rng.choices(ordered, k=len(ordered))) for _ in range(RESAMPLES)]
    cuts = quantiles(means, n=40, method="inclusive")
    return Interval(cuts[0], cuts[-1])


def _signed_sums(sizes: Sequence[float]) -> Counter[float] | None:
    """In how many ways each total arises from giving every size a sign. None past MOST_SUMS."""
    ways = Counter({0.0: 1})
    for size, count in Counter(sizes).items():
        if len(ways) * (count + 1) > MOST_SUMS:
            return None
        steps = [((2 * plus - count) * size, comb(count, plus)) for plus in range(count + 1)]
        earlier, ways = ways, Counter()
        for total, so_far in earlier.items():
            for step, choices in steps:
                ways[total + step] += so_far * choices
    return ways
