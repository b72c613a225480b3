"""The rate people would give, from many judge verdicts and a random sample that people labelled."""

from bisect import bisect_left
from dataclasses import dataclass
from math import sqrt
from typing import NamedTuple

from portal.stats.agreement import Confusion
from portal.stats.intervals import Interval, wilson

FEWEST_LABELS = 20
# Added to each cell when sizing the interval: a kind of mistake not yet seen may still be common.
IMAGINED_PER_CELL = 0.5
# The most that the judge may multiply the worth of a label by.
LARGEST_GAIN = 2.0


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
    """Shares of the labelled subjects that pass, so that a sample can be imagined at another size."""

    count: float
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
    """About how many more labels bring high - low down to `width`. None if labelling all would not."""
    _check(unlabelled_passes, unlabelled)
    sample = _sample(labelled if labelled.count else Confusion(1, 1, 1, 1))

    def reaches(more: int) -> bool:
        count, left = labelled.count + more, unlabelled - more
        if count < FEWEST_LABELS:
            return False
        passes = unlabelled_passes * left / unlabelled if left else 0
        low, high = _corrected(sample._replace(count=count), passes, left).interval
        return high - low <= width

    if reaches(0):
        return 0
    more = bisect_left(range(unlabelled + 1), True, key=reaches)
    return more if more <= unlabelled else None


def _check(unlabelled_passes: int, unlabelled: int) -> None:
    if not 0 <= unlabelled_passes <= unlabelled:
        raise ValueError(f"A rate needs 0 <= passes <= count, not {unlabelled_passes} of {unlabelled}.")


def _sample(labelled: Confusion) -> _Sample:
    count, both = labelled.count, labelled.both_pass
    human, judge = both + labelled.human_only, both + labelled.judge_only
    return _Sample(count, human / count, judge / count, both / count)


def _padded(sample: _Sample, per_cell: float) -> _Sample:
    count = sample.count + 4 * per_cell
    return _Sample(
        count,
        human=(sample.human * sample.count + 2 * per_cell) / count,
        judge=(sample.judge * sample.count + 2 * per_cell) / count,
        both=(sample.both * sample.count + per_cell) / count,
    )


def _ppi(sample: _Sample, passes: float, unlabelled: int) -> PPI:
    count, human, judge, both = sample
    total = count + unlabelled
    pooled = (judge * count + passes) / total
    if not unlabelled or not 0 < pooled < 1:
        return PPI(human, sqrt(human * (1 - human) / count), 0.0)
    covariance = both - human * judge
    pooled_variance = pooled * (1 - pooled) * total / (total - 1)
    weight = min(1.0, max(0.0, covariance / ((1 + count / unlabelled) * pooled_variance)))
    rest = passes / unlabelled
    residual = max(0.0, human * (1 - human) - 2 * weight * covariance + weight**2 * judge * (1 - judge))
    variance = weight**2 * rest * (1 - rest) / unlabelled + residual / count
    return PPI(human + weight * (rest - judge), sqrt(variance), weight)


def _corrected(sample: _Sample, passes: float, unlabelled: int) -> Corrected:
    rate = min(1.0, max(0.0, _ppi(sample, passes, unlabelled).estimate))
    padded = _padded(sample, IMAGINED_PER_CELL)
    error = _ppi(padded, passes, unlabelled).standard_error
    gain = padded.human * (1 - padded.human) / padded.count / error**2
    size = sample.count * min(LARGEST_GAIN, max(1.0, gain))
    return Corrected(rate, wilson(rate * size, size))
