"""Computes 95% intervals for rates, their differences and means of scores, and the pass^k rate."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import comb, fsum, hypot, sqrt
from statistics import NormalDist, fmean
from typing import NamedTuple

Z_95 = NormalDist().inv_cdf(0.975)
# A standard error below this is rounding noise in the sums.
NEGLIGIBLE_ERROR = 1e-12
# Weight, in clusters, given to the worst case: that a cluster's scores always agree.
WORST_CASE_WEIGHT = 0.5


class Interval(NamedTuple):
    low: float
    high: float


@dataclass(frozen=True, slots=True)
class Estimate:
    mean: float
    interval: Interval
    count: int
    clusters: int


def wilson(successes: float, n: float) -> Interval:
    """Wilson's score interval. Either number may be fractional, as an effective sample size is."""
    if n <= 0 or not 0 <= successes <= n:
        raise ValueError(f"A rate needs 0 <= successes <= n and n > 0, not {successes} of {n}.")
    centre = (successes + Z_95**2 / 2) / (n + Z_95**2)
    margin = Z_95 * sqrt(successes * (n - successes) / n + Z_95**2 / 4) / (n + Z_95**2)
    return Interval(
        low=0.0 if successes == 0 else max(0.0, centre - margin),
        high=1.0 if successes == n else min(1.0, centre + margin),
    )


def clustered_standard_error(clusters: Sequence[tuple[float, int]]) -> float:
    """The standard error of the overall mean, from each cluster's (sum, count), uncorrected for size."""
    count = sum(size for _, size in clusters)
    mean = fsum(total for total, _ in clusters) / count
    return sqrt(fsum((total - size * mean) ** 2 for total, size in clusters)) / count


def clustered_mean(clusters: Sequence[tuple[float, int]]) -> Estimate | None:
    """The mean of scores that are independent only between clusters, from each cluster's (sum, count)."""
    filled = [(total, size) for total, size in clusters if size > 0]
    if not filled:
        return None
    count = sum(size for _, size in filled)
    mean = fsum(total for total, _ in filled) / count
    return clustered_estimate(mean, clustered_standard_error(filled), len(filled), count)


def clustered_estimate(mean: float, standard_error: float, clusters: int, count: int) -> Estimate:
    mean = min(1.0, max(0.0, mean))
    size = _effective_size(mean, standard_error, clusters, count)
    return Estimate(mean, wilson(mean * size, size), count, clusters)


def _effective_size(mean: float, standard_error: float, clusters: int, count: int) -> float:
    """How many independent 0/1 scores would have this standard error."""
    if clusters == 1 or standard_error < NEGLIGIBLE_ERROR:
        # Clusters that all agree say nothing on how alike their members are, so assume the worst.
        return clusters
    variance = standard_error**2 * clusters / (clusters - 1)
    measured = min(count, max(clusters, mean * (1 - mean) / variance))
    # The standard error depends on the few clusters that hold the rarer outcome. Used as it is, it gave 88%
    # coverage on 16 simulated conversations. So lean towards the worst case while those clusters are few.
    informative = clusters * min(mean, 1 - mean)
    return (informative + WORST_CASE_WEIGHT) / (informative / measured + WORST_CASE_WEIGHT / clusters)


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
