"""The gap between two independent rates, and how often a case passes every time."""

from collections.abc import Sequence
from math import comb, hypot
from statistics import fmean

from portal.stats.intervals import Interval, wilson
from portal.stats.significance import TrialCounts


def newcombe_difference(counts: TrialCounts) -> Interval:
    """95% interval of the rate after minus the rate before, from their Wilson intervals."""
    old, new = wilson(counts.before, counts.before_trials), wilson(counts.after, counts.after_trials)
    before, after = counts.before / counts.before_trials, counts.after / counts.after_trials
    return Interval(
        low=after - before - hypot(after - new.low, old.high - before),
        high=after - before + hypot(new.high - after, before - old.low),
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
