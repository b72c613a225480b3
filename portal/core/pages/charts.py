"""Computes positions on a chart in percentages, so that its SVG fills any width without stretching."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class ChartColumn:
    left: float
    width: float

    @property
    def centre(self) -> float:
        return round(self.left + self.width / 2, 3)

    @property
    def bar(self) -> "ChartColumn":
        return ChartColumn(round(self.left + self.width * 0.15, 3), round(self.width * 0.7, 3))


def chart_columns(columns: Sequence[object]) -> list[ChartColumn]:
    width = 100 / len(columns)
    return [ChartColumn(round(index * width, 3), round(width, 3)) for index in range(len(columns))]


def from_top(share: float) -> float:
    return round(100 * (1 - share), 3)


@dataclass(frozen=True)
class Bar:
    label: str
    whole: float
    # The part of `whole` that is drawn in another colour, at the foot of the bar.
    part: float = 0
    # The two amounts as the table shows them.
    cells: tuple[str, ...] = ()
    url: str | None = None


def bar_chart(bars: Sequence[Bar]) -> dict[str, Any] | None:
    """The context for site/bars.html, or None if there is nothing to draw."""
    tallest = max(bars, key=lambda bar: bar.whole)
    if not tallest.whole:
        return None
    drawn = [
        (bar, column.bar, from_top(bar.whole / tallest.whole), from_top(bar.part / tallest.whole))
        for bar, column in zip(bars, chart_columns(bars), strict=True)
        if bar.whole
    ]
    return {
        "bars": drawn,
        "most": tallest.cells[0],
        "axis": [bars[index].label for index in (0, len(bars) // 2, -1)],
    }
