"""The figures as a Markdown table and as JSON, with the machine that gave them."""

import os
import platform
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import psutil

from benchmarks.versus.goals import Figure, Line, NotMeasured, Outcome, Verdict

PRODUCTS = {"phoenix": "Phoenix", "replayproof": "Replayproof"}
DATABASES = {"sqlite": "SQLite", "postgresql": "PostgreSQL"}
LEFT_OUT = NotMeasured("Left out by --product.", failed=False)


@dataclass
class Comparison:
    database: str
    line: Line
    outcomes: dict[str, Outcome] = field(default_factory=lambda: dict.fromkeys(PRODUCTS, LEFT_OUT))
    load_averages: dict[str, float] = field(default_factory=dict)

    @property
    def ratio(self) -> float | None:
        return self.line.ratio(self.outcomes["phoenix"], self.outcomes["replayproof"])

    @property
    def verdict(self) -> Verdict:
        return self.line.verdict(self.outcomes["phoenix"], self.outcomes["replayproof"])

    def as_json(self) -> dict[str, Any]:
        sides = {
            product: {"value": None, **asdict(outcome), "load_average": self.load_averages.get(product)}
            for product, outcome in self.outcomes.items()
        }
        line = {"row": self.line.name, "title": self.line.title, "unit": self.line.unit}
        judged = {"ratio": self.ratio, "goal": str(self.line.goal), "verdict": self.verdict}
        return {"database": self.database, **line, **sides, **judged}


def exit_code(comparisons: list[Comparison]) -> int:
    if any(each.verdict == Verdict.MISSED for each in comparisons):
        return 1
    outcomes = [outcome for each in comparisons for outcome in each.outcomes.values()]
    return 3 if any(isinstance(outcome, NotMeasured) and outcome.failed for outcome in outcomes) else 0


def hardware() -> str:
    model = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    cores = f"{len(os.sched_getaffinity(0))} cores ({model[1] if model else platform.machine()})"
    system = platform.freedesktop_os_release()["PRETTY_NAME"]
    memory = f"{psutil.virtual_memory().total / 2**30:.0f} GiB"
    return f"{cores}, {memory}, {system}, Python {platform.python_version()}"


def figure(outcome: Outcome, unit: str) -> str:
    if isinstance(outcome, NotMeasured):
        return "not measured"
    places = 2 if unit == "s" else 1 if unit in ("ms", "KB") and outcome.value < 100 else 0
    return f"{outcome.value:,.{places}f} {unit}"


def remark(outcome: Outcome) -> str:
    return outcome.note if isinstance(outcome, Figure) else outcome.reason


def table(database: str, comparisons: list[Comparison]) -> str:
    rows = [[DATABASES[database], *PRODUCTS.values(), "Times better", "Goal", "Verdict"]]
    for each in comparisons:
        figures = [figure(each.outcomes[product], each.line.unit) for product in PRODUCTS]
        # Rounded down, so that a miss never reads as its goal.
        ratio = "" if each.ratio is None else f"{int(each.ratio * 100) / 100:,.2f}x"
        rows.append([each.line.title, *figures, ratio, str(each.line.goal), each.verdict])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    lines = ["| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows]
    notes = [
        f"- {each.line.name}, {PRODUCTS[product]}: {remark(each.outcomes[product])} (load {load:.1f})"
        for each in comparisons
        for product, load in each.load_averages.items()
    ]
    return "\n".join([*lines, "", *notes])
