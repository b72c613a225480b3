"""Pair a baseline's cases with a candidate's, for gates and experiments alike.

A case counts once however many trials it has, so its scores are averaged and never pooled. None stands for a
trial without a score, which is not a zero.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import TypeVar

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
