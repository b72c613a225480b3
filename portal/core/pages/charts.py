"""Where things go on a chart, in percentages, so that it fills any width without stretching."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Slot:
    """One of the equal columns that a chart's width is cut into."""

    left: float
    width: float

    @property
    def centre(self) -> float:
        return round(self.left + self.width / 2, 3)

    @property
    def bar(self) -> "Slot":
        return Slot(round(self.left + self.width * 0.15, 3), round(self.width * 0.7, 3))


def slots(columns: Sequence[object]) -> list[Slot]:
    width = 100 / len(columns)
    return [Slot(round(index * width, 3), round(width, 3)) for index in range(len(columns))]


def from_top(share: float) -> float:
    return round(100 * (1 - share), 3)
