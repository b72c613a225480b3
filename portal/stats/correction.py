"""Estimates the pass rate that people would give, from a judge's verdicts and a sample of human labels."""

from bisect import bisect_left
from dataclasses import dataclass
from math import sqrt
from typing import NamedTuple

from portal.stats.agreement import Confusion
from portal.stats.intervals import Interval, wilson

FEWEST_LABELS = 20
# A pseudo-count for each cell when sizing the interval, since a mistake not yet seen may still be common.
PSEUDO_COUNT_PER_CELL = 1.0
# A smaller pseudo-count for a forecast, which should be right in the typical case and not cautious.
FORECAST_PER_CELL = 0.25
# A continuity correction, in labels, at each end of the interval. With 20 labels and a true rate of 0.95,
# Wilson's plain interval covers the rate only 92% of the time.
CONTINUITY = 0.2


@dataclass(frozen=True, slots=True)
class PPI:
    estimate: float
    standard_error: float
    weight: float


@dataclass(frozen=True, slots=True)
class Corrected:
    rate: float
    interval: Interval


class _Sample(NamedTuple):
    """The shares of a labelled sample that pass. As shares, they can be scaled to another sample size."""

    size: float
    human: float
    judge: float
    both: float


def ppi(labelled: Confusion, unlabelled_passes: int, unlabelled: int) -> PPI:
    """PPI++ (Angelopoulos et al. 2023). The estimate can leave [0, 1]; show `corrected_rate` instead."""
    _check(unlabelled_passes, unlabelled)
    if not labelled.count:
        raise ValueError("A correction needs at least one human label.")
    return _ppi(_sample(labelled), unlabelled_passes, unlabelled)


def corrected_rate(labelled: Confusion, unlabelled_passes: int, unlabelled: int) -> Corrected | None:
    """The PPI++ estimate with a 95% interval that holds with few labels. None under FEWEST_LABELS."""
    _check(unlabelled_passes, unlabelled)
    if labelled.count < FEWEST_LABELS:
        return None
    return _corrected(_sample(labelled), unlabelled_passes, unlabelled)


def labels_for_width(
    labelled: Confusion, unlabelled_passes: int, unlabelled: int, width: float
) -> int | None:
    """About how many more labels narrow the interval to `width`. None if labelling everything would not."""
    now = corrected_rate(labelled, unlabelled_passes, unlabelled)
    if now and now.interval.high - now.interval.low <= width:
        return 0
    if not unlabelled:
        return None
    expected = _expected(labelled, unlabelled_passes, unlabelled)

    def reaches(more: int) -> bool:
        sample, left = expected._replace(size=labelled.count + more), unlabelled - more
        low, high = _corrected(sample, expected.judge * left, left).interval
        return high - low <= width

    fewest = max(1, FEWEST_LABELS - labelled.count)
    more = bisect_left(range(unlabelled + 1), True, lo=fewest, key=reaches)
    return more if more <= unlabelled else None


def _check(unlabelled_passes: int, unlabelled: int) -> None:
    if not 0 <= unlabelled_passes <= unlabelled:
        raise ValueError(f"A rate needs 0 <= passes <= count, not {unlabelled_passes} of {unlabelled}.")


def _sample(labelled: Confusion) -> _Sample:
    count, both = labelled.count, labelled.both_pass
    human, judge = both + labelled.human_only, both + labelled.judge_only
    return _Sample(count, human / count, judge / count, both / count)


def _expected(labelled: Confusion, passes: int, unlabelled: int) -> _Sample:
    """What a larger sample should look like: the judge's overall rate, with the mistakes seen so far."""

    def share(passed: int, failed: int) -> float:
        return (passed + FORECAST_PER_CELL) / (passed + failed + 2 * FORECAST_PER_CELL)

    judge = (labelled.both_pass + labelled.judge_only + passes) / (labelled.count + unlabelled)
    both = judge * share(labelled.both_pass, labelled.judge_only)
    human = both + (1 - judge) * share(labelled.human_only, labelled.both_fail)
    return _Sample(labelled.count, human, judge, both)


def _padded(sample: _Sample) -> _Sample:
    count = sample.size + 4 * PSEUDO_COUNT_PER_CELL
    return _Sample(
        count,
        human=(sample.human * sample.size + 2 * PSEUDO_COUNT_PER_CELL) / count,
        judge=(sample.judge * sample.size + 2 * PSEUDO_COUNT_PER_CELL) / count,
        both=(sample.both * sample.size + PSEUDO_COUNT_PER_CELL) / count,
    )


def _ppi(sample: _Sample, passes: float, unlabelled: int) -> PPI:
    count, human, judge, both = sample
    total = count + unlabelled
    pooled = (judge * count + passes) / total
    if not unlabelled or not 0 < pooled < 1:
        return PPI(human, sqrt(human * (1 - human) / count), 0.0)
    pooled_variance = pooled * (1 - pooled) * total / (total - 1)
    weight = min(1.0, max(0.0, (both - human * judge) / ((1 + count / unlabelled) * pooled_variance)))
    estimate = human + weight * (passes / unlabelled - judge)
    return PPI(estimate, sqrt(_variance(sample, weight, passes, unlabelled)), weight)


def _variance(sample: _Sample, weight: float, passes: float, unlabelled: int) -> float:
    count, human, judge, both = sample
    rest = passes / unlabelled
    residual = human * (1 - human) - 2 * weight * (both - human * judge) + weight**2 * judge * (1 - judge)
    return weight**2 * rest * (1 - rest) / unlabelled + max(0.0, residual) / count


def _corrected(sample: _Sample, passes: float, unlabelled: int) -> Corrected:
    fit = _ppi(sample, passes, unlabelled)
    rate = min(1.0, max(0.0, fit.estimate))
    size = sample.size
    if fit.weight:
        # How many labels alone would be as precise as these labels with the judge's help.
        padded = _padded(sample)
        alone = padded.human * (1 - padded.human) / padded.size
        size *= max(1.0, alone / _variance(padded, fit.weight, passes, unlabelled))
    low = wilson(max(0.0, rate * size - CONTINUITY), size).low
    high = wilson(min(size, rate * size + CONTINUITY), size).high
    return Corrected(rate, Interval(low, high))
