"""Adds conversations' shares up by bucket, in whole numbers, so that taking one out leaves no trace.

An interval needs each conversation's total squared, and a conversation can span buckets. So a bucket also
keeps its products with each earlier one, under the gap between them. A period adds those that lie inside it.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from portal.runs.tallies.shares import Share

# For buckets of so many hours, how many the longest period holds.
REACH = {1: 24, 24: 90}
ALL_TIME = (0, 0)

# By "GAP SERIES": the leading fields of `Moments`.
Sums = dict[str, list[int]]


class Moments(NamedTuple):
    """The last three are sums over conversations, of products of each one's total and size."""

    size: int = 0
    passed: int = 0
    total: int = 0
    conversations: int = 0
    total_by_total: int = 0
    total_by_size: int = 0
    size_by_size: int = 0


def add(sums: dict[str, list[int]], key: str, amounts: Sequence[int], sign: int = 1) -> None:
    if (held := sums.get(key)) is None:
        held = sums[key] = [0] * len(amounts)
    for place, amount in enumerate(amounts):
        held[place] += sign * amount


@dataclass
class Buckets:
    """Sums by a bucket's hours and number."""

    reach: dict[int, int]
    sums: dict[tuple[int, int], Sums] = field(default_factory=lambda: defaultdict(dict))

    def add_shares(self, shares: Iterable[Share], sign: int = 1) -> None:
        for share in shares:
            for series, _, amounts in share:
                add(self.sums[ALL_TIME], f"0 {series}", amounts[:1], sign)
            for hours in self.reach:
                self._spread(share, hours, sign)

    def _spread(self, share: Share, hours: int, sign: int) -> None:
        clustered: dict[str, dict[int, Sequence[int]]] = defaultdict(dict)
        for series, hour, amounts in share:
            if hour is None:
                continue
            if len(amounts) == 1:
                add(self.sums[hours, hour // hours], f"0 {series}", amounts, sign)
            elif held := clustered[series].get(hour // hours):
                clustered[series][hour // hours] = [a + b for a, b in zip(held, amounts, strict=True)]
            else:
                clustered[series][hour // hours] = amounts
        for series, by_number in clustered.items():
            self._add_products(series, sorted(by_number.items()), hours, sign)

    def _add_products(
        self, series: str, parts: list[tuple[int, Sequence[int]]], hours: int, sign: int
    ) -> None:
        for place, (number, (size, passed, total)) in enumerate(parts):
            sums = self.sums[hours, number]
            add(sums, f"0 {series}", (size, passed, total, 1, total * total, total * size, size * size), sign)
            for back in range(1, place + 1):
                earlier, (size_then, _, total_then) = parts[place - back]
                if number - earlier >= self.reach[hours]:
                    break
                products = 2 * total * total_then, total * size_then + total_then * size, 2 * size * size_then
                # A period that holds the part before this one has counted the conversation already.
                add(sums, f"{number - earlier} {series}", (0, 0, 0, -(back == 1), *products), sign)

    def over(self, hours: int, numbers: range) -> dict[str, Moments]:
        """Each series that has anything in these buckets."""
        found: Sums = {}
        for number in numbers:
            for key, amounts in self.sums.get((hours, number), {}).items():
                gap, series = key.split(" ", 1)
                if number - int(gap) in numbers:
                    add(found, series, amounts)
        return {series: Moments(*amounts) for series, amounts in found.items() if amounts[0]}
