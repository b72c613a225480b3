"""The gap between two independent rates, and how often a case passes every time."""

from collections.abc import Sequence
from math import comb, hypot
from statistics import fmean

from portal.stats.intervals import Interval


def newcombe_difference(before: tuple[float, Interval], after: tuple[float, Interval]) -> Interval:
    """Newcombe's interval for `after` minus `before`, from two independent rates and their own intervals."""
    (old, old_interval), (new, new_interval) = before, after
    return Interval(
        low=new - old - hypot(new - new_interval.low, old_interval.high - old),
        high=new - old + hypot(new_interval.high - new, old - old_interval.low),
    )


def pass_hat_k(cases: Sequence[tuple[int, int]], k: int) -> float | None:
    """The chance that k trials of a case all pass, from each case's (passes, trials).

    None unless every case has k trials: leaving the short ones out would change what is averaged.
    """
    if k < 1 or any(not 0 <= passes <= trials for passes, trials in cases):
        raise ValueError("pass^k needs k >= 1, and 0 <= passes <= trials in every case.")
    if not cases or any(trials < k for _, trials in cases):
        return None
    return fmean(comb(passes, k) / comb(trials, k) for passes, trials in cases)
