"""What a condition came to, with the readings behind each of its numbers."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, Self

from evals.scoring.config import nearest_name
from evals.scoring.gates.evidence import Reading, Record, Side
from evals.scoring.text import clip, first_few, quote
from evals.scoring.verdict import EXIT_CODES, Verdict, combine

Outcome = Literal["pass", "fail", "not_enough_evidence"]
Role = Literal["candidate", "baseline"]

UNDECIDED: Outcome = "not_enough_evidence"
_VERDICTS: dict[Outcome, Verdict] = {"pass": "passed", "fail": "failed", UNDECIDED: "no_verdict"}
OUTCOME_WORDS: dict[str, str] = {"pass": "Pass", "fail": "Fail", UNDECIDED: "Not enough evidence"}
# Closer than this, two means differ only by rounding in their sums.
ROUNDING = 1e-9


class Figure(Record):
    label: str
    text: str
    side: Role
    metric: str
    count: int
    # Places in that side's readings of that metric.
    rows: list[int] = []


class Finding(Record):
    condition: str = ""
    outcome: Outcome
    explanation: str
    value: float | None = None
    interval: tuple[float, float] | None = None
    figures: list[Figure] = []


class Decision(Record):
    outcome: Outcome
    findings: list[Finding]
    # What a reader should know, whatever the outcome.
    cautions: list[str]


def exit_code(outcome: Outcome) -> int:
    return EXIT_CODES[_VERDICTS[outcome]]


def overall(findings: Iterable[Finding]) -> Outcome:
    verdict = combine(_VERDICTS[finding.outcome] for finding in findings)
    return next(outcome for outcome, same in _VERDICTS.items() if same == verdict)


def reaches(value: float, bar: float) -> bool:
    return value >= bar - ROUNDING


@dataclass(frozen=True)
class Rows:
    """Some of one side's readings of one metric, by their places."""

    side: Role
    metric: str
    readings: dict[int, Reading]

    @classmethod
    def of(cls, role: Role, side: Side, metric: str, tests: Sequence[str] = ()) -> Self:
        rows, named = cls(role, metric, dict(enumerate(side.readings.get(metric, [])))), set(tests)
        return rows.where(lambda each: each.case in named) if named else rows

    def __len__(self) -> int:
        return len(self.readings)

    def where(self, holds: Callable[[Reading], object]) -> Self:
        return self.replaced({place: each for place, each in self.readings.items() if holds(each)})

    def without(self, others: Self) -> Self:
        return self.replaced({at: each for at, each in self.readings.items() if at not in others.readings})

    def replaced(self, readings: dict[int, Reading]) -> Self:
        return type(self)(self.side, self.metric, readings)

    @property
    def all(self) -> Iterable[Reading]:
        return self.readings.values()

    @property
    def scored(self) -> Self:
        return self.where(lambda each: each.value is not None)

    @property
    def unscored(self) -> Self:
        return self.where(lambda each: each.value is None)

    @property
    def cases(self) -> set[str]:
        return {each.case for each in self.all}

    @property
    def run_ids(self) -> set[str]:
        return {each.run_id for each in self.all if each.run_id}

    def by_case(self, fill: float | None = None) -> dict[str, list[float]]:
        """With `fill` in place of each missing score, or else without those."""
        scores = defaultdict(list)
        for each in self.all:
            if (value := fill if each.value is None else each.value) is not None:
                scores[each.case].append(value)
        return dict(scores)

    def figure(self, label: str, text: str | None = None) -> Figure:
        return Figure(
            label=label,
            text=text or f"{len(self):,}",
            side=self.side,
            metric=self.metric,
            count=len(self),
            rows=list(self.readings),
        )

    def figure_if_any(self, label: str) -> list[Figure]:
        return [self.figure(label)] if self else []

    @property
    def commonest_gap(self) -> str:
        reasons = Counter(each.missing for each in self.all if each.missing).most_common(2)
        lead = "The commonest reason" if len(reasons) > 1 else "The reason"
        return f" {lead}: {clip(reasons[0][0])}" if reasons else ""


def absent_tests(tests: Sequence[str], present: Rows, side: Side | None = None) -> str | None:
    """A misspelt or dropped test must not shrink a condition quietly. With its side, names the nearest."""
    cases = present.cases
    if not (absent := [test for test in tests if test not in cases]):
        return None
    # Production's cases are conversations, whose ids are not the gate's to give away.
    real = sorted(cases) if side and side.has_cases else []
    nearest = f" The nearest real test is {quote(nearest_name(absent[0], real))}." if real else ""
    advice = "Check the name, and that it ran."
    return f"The {present.side} has no result for {first_few(absent, 4)}. {advice}{nearest}"
