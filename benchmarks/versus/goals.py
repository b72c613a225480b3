"""What is compared, what Replayproof must reach, and whether a pair of figures reaches it."""

from dataclasses import dataclass
from enum import StrEnum


@dataclass(frozen=True)
class Figure:
    value: float
    note: str = ""


@dataclass(frozen=True)
class NotMeasured:
    reason: str
    failed: bool = True


Outcome = Figure | NotMeasured


class Verdict(StrEnum):
    MET = "met"
    MISSED = "MISSED"
    UNKNOWN = "not measured"


@dataclass(frozen=True)
class TimesBetter:
    least: float

    def __str__(self) -> str:
        return f"{self.least:g}x or more"


@dataclass(frozen=True)
class Better:
    def __str__(self) -> str:
        return "over 1x"


@dataclass(frozen=True)
class Under:
    """Needs no figure from Phoenix."""

    limit: float
    words: str

    def __str__(self) -> str:
        return self.words


@dataclass(frozen=True)
class Line:
    name: str
    title: str
    unit: str
    goal: TimesBetter | Better | Under
    more_is_better: bool = False

    def ratio(self, phoenix: Outcome, ours: Outcome) -> float | None:
        """How many times better Replayproof is: under 1 it is worse, whichever way the unit runs."""
        if not (isinstance(phoenix, Figure) and isinstance(ours, Figure)):
            return None
        if min(phoenix.value, ours.value) <= 0:
            return None
        return ours.value / phoenix.value if self.more_is_better else phoenix.value / ours.value

    def verdict(self, phoenix: Outcome, ours: Outcome) -> Verdict:
        match self.goal, ours, self.ratio(phoenix, ours):
            case Under(limit), Figure(value), _:
                met = value < limit
            case TimesBetter(least), _, float(ratio):
                met = ratio >= least
            case Better(), _, float(ratio):
                met = ratio > 1
            case _:
                return Verdict.UNKNOWN
        return Verdict.MET if met else Verdict.MISSED


INGEST = Line("ingest", "Ingest, until all can be read", "spans/s", TimesBetter(40), more_is_better=True)
LOST = Line("crash", "Acknowledged, then lost to kill -9", "spans", Under(1, "0"))
SIMPLE_RULE = Line("score", "Scoring, a simple rule", "runs/s", TimesBetter(10), more_is_better=True)
TOOL_RULE = Line(
    "score-tools", "Scoring, a rule on tool calls", "runs/s", TimesBetter(10), more_is_better=True
)
LIST = Line("list", "Run list, server time", "ms", TimesBetter(10))
COLD_LOAD = Line("cold-load", "Run list, cold load", "ms", TimesBetter(10))
SCRIPT = Line("script", "Run list, script transferred", "KB", Under(150, "under 150 KB"))
DISK = Line("disk", "Disk for each span", "bytes", TimesBetter(2))
TAU_DISK = Line("disk-tau", "Disk for each span, tau-bench", "bytes", TimesBetter(2))
START = Line("start", "Start to first page", "s", TimesBetter(3))
MEMORY = Line("memory", "Idle memory (PSS)", "MB", Better())

LINES = [INGEST, LOST, SIMPLE_RULE, TOOL_RULE, LIST, COLD_LOAD, SCRIPT, DISK, TAU_DISK, START, MEMORY]
