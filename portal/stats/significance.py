"""Tests whether a rate or a score changed.

Replays compare independent trials with Fisher's exact test, and may add trials under a `SequentialPlan` that
does not raise the chance of a false alarm. Gates and experiments compare two sides on the same cases with
paired tests. There the case is the unit: its repeats are averaged, never pooled. None stands for a trial
without a score, which is not a zero.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from math import ceil, comb, floor, fsum
from random import Random
from statistics import fmean, quantiles
from typing import NamedTuple, TypeVar

from portal.stats.intervals import Interval, wilson


class TrialCounts(NamedTuple):
    before: int
    before_trials: int
    after: int
    after_trials: int


@lru_cache(maxsize=65536)
def fisher(counts: TrialCounts) -> float:
    """Fisher's two-sided p-value: the chance of any table no likelier than this. Integers keep ties exact."""
    ways = _ways(counts)
    return sum(way for way in ways.values() if way <= ways[counts.after]) / sum(ways.values())


def smallest_fisher(counts: TrialCounts) -> float:
    """The least p-value that these trials could give, were their successes split in any other way."""
    total, possible = counts.before + counts.after, _possible(counts)
    ends = (counts._replace(before=total - after, after=after) for after in (possible[0], possible[-1]))
    return min(map(fisher, ends))


def stratified(strata: Iterable[TrialCounts]) -> float:
    """The exact two-sided p-value over several strata: twice the smaller tail of all successes after."""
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


def _possible(counts: TrialCounts) -> range:
    if not (0 <= counts.before <= counts.before_trials and 0 <= counts.after <= counts.after_trials):
        raise ValueError(f"A rate needs 0 <= successes <= trials, not {counts}.")
    total = counts.before + counts.after
    return range(max(0, total - counts.before_trials), min(total, counts.after_trials) + 1)


def _ways(counts: TrialCounts) -> dict[int, int]:
    """For each number of successes after, in how many ways the trials could have fallen so."""
    total = counts.before + counts.after
    return {
        after: comb(counts.after_trials, after) * comb(counts.before_trials, total - after)
        for after in _possible(counts)
    }


@dataclass(frozen=True, slots=True)
class SequentialPlan:
    """When to test as trials are added. It is fixed before the first new trial, and each test is a look."""

    # Numbers of trials at which a change may be declared.
    looks: tuple[int, ...]
    # The p-value that decides at any of them.
    level: float


def look_sizes(first: int, cap: int) -> tuple[int, ...]:
    """The number of trials at each look. Doubling keeps the looks few, and so the correction small."""
    if first < 1:
        raise ValueError(f"The first look needs at least one trial, not {first}.")
    sizes = [first]
    while sizes[-1] < cap:
        sizes.append(min(cap, 2 * sizes[-1]))
    return tuple(sizes)


def sequential_plan(before_trials: int, sizes: Sequence[int], alpha: float) -> SequentialPlan:
    """Splits `alpha` among the looks, leaving out those too early for any outcome to be significant."""
    looks = tuple(sizes)
    while len(looks) > 1 and fisher(TrialCounts(before_trials, before_trials, 0, looks[0])) > alpha / len(
        looks
    ):
        looks = looks[1:]
    return SequentialPlan(looks, alpha / len(looks))


def shared_level(measures: Sequence[TrialCounts], level: float) -> float:
    """Bonferroni's level, not counting measures too rare or too constant to reach it (Tarone's rule)."""
    smallest = [smallest_fisher(counts) for counts in measures]
    shares = 1
    while sum(p_value <= level / shares for p_value in smallest) > shares:
        shares += 1
    return level / shares


def within_reach(counts: TrialCounts, more: int, level: float) -> bool:
    """Whether `more` trials would decide, if they fell at either end of the new rate's 95% interval.

    Giving up on anything less costs a little power, and can never raise a false alarm.
    """
    low, high = wilson(counts.after, counts.after_trials)
    return any(
        fisher(counts._replace(after=counts.after + gained, after_trials=counts.after_trials + more)) <= level
        for gained in (floor(low * more), ceil(high * more))
    )


RESAMPLES = 9999
# With fewer cases a bootstrap interval misses far more often than it claims.
FEWEST_CASES = 10
# The sign-flip test is exact while each half of the cases has at most this many different sums.
MOST_SUMS = 2**16
# Sums closer than this share of the differences' total size are ties that rounding pulled apart.
TIE = 1e-9


def mcnemar_mid_p(only_before: int, only_after: int) -> float:
    """McNemar's two-sided mid-p value, from the counts of cases that passed on one side only."""
    if min(only_before, only_after) < 0:
        raise ValueError(f"A count cannot be negative: {only_before}, {only_after}.")
    discordant, fewer = only_before + only_after, min(only_before, only_after)
    below, ways = 0, 1
    for count in range(fewer):
        below += ways
        ways = ways * (discordant - count) // (count + 1)
    return (2 * below + ways) / (1 << discordant)


def sign_flip(differences: Sequence[float], seed: int = 0) -> float:
    """The two-sided sign-flip p-value. It is exact for at least 32 differing cases, and sampled beyond."""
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
    """The mean's 95% percentile interval. None for few or equal values, where it would be too narrow."""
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


Item = TypeVar("Item")


def group_by_case(items: Iterable[tuple[str, Item]]) -> dict[str, list[Item]]:
    cases = defaultdict(list)
    for case, item in items:
        cases[case].append(item)
    return dict(cases)


def pair_cases(
    before: Iterable[tuple[str, Item]], after: Iterable[tuple[str, Item]]
) -> dict[str, tuple[list[Item], list[Item]]]:
    """Each case of `before` with its items on both sides. One that `after` lacks stays, as a gap."""
    later = group_by_case(after)
    return {case: (items, later.get(case, [])) for case, items in group_by_case(before).items()}


def case_difference(before: Iterable[float | None], after: Iterable[float | None]) -> float | None:
    """One case's mean score after minus its mean before. None unless both sides have a score."""
    old, new = ([score for score in side if score is not None] for side in (before, after))
    return fmean(new) - fmean(old) if old and new else None


def extreme_difference(before: Sequence[float | None], after: Sequence[float | None], fill: float) -> float:
    """The lowest (`fill` 0) or highest (`fill` 1) difference that one case's missing scores allow."""
    return _filled_mean(after, fill) - _filled_mean(before, 1 - fill)


def _filled_mean(scores: Sequence[float | None], fill: float) -> float:
    return fmean(fill if score is None else score for score in scores) if scores else fill
