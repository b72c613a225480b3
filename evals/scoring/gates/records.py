"""The records that a decision stores: the evidence that it read, and its findings.

Their field names are the format of the exported file, and are covered by its digest.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from evals.scoring.config import nearest_name
from evals.scoring.text import clip, first_few, quote
from evals.scoring.verdict import EXIT_CODES, Verdict, combine
from portal.stats.significance import group_by_case

GateOutcome = Literal["pass", "fail", "not_enough_evidence"]
SideName = Literal["candidate", "baseline"]

UNDECIDED: GateOutcome = "not_enough_evidence"
_VERDICTS: dict[GateOutcome, Verdict] = {"pass": "passed", "fail": "failed", UNDECIDED: "no_verdict"}
OUTCOME_WORDS: dict[str, str] = {"pass": "Pass", "fail": "Fail", UNDECIDED: "Not enough evidence"}
# Two means that are closer than this differ only by rounding.
ROUNDING = 1e-9
MOST_ADDRESSES = 100


class DecisionRecord(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class SeenCall(DecisionRecord):
    tool: str
    # Only the arguments that the gate names. None if they were not recorded.
    arguments: dict[str, Any] | None = None
    failed: bool = False


class GateReading(DecisionRecord):
    """One run's, trial's or conversation's score for one metric, or the reason why it has none."""

    # The scene, the experiment's case or, in production, the conversation. Its readings are not independent.
    case: str
    trial: int | None = None
    run_id: str | None = None
    # Set if the score is about a whole conversation.
    conversation_id: str | None = None
    run_revisions: dict[str, int] = {}
    value: float | None = Field(None, ge=0, le=1)
    missing: str | None = None
    # A stored score that does not count, because the run grew, was erased or did not reach its end.
    set_aside: float | None = Field(None, ge=0, le=1)
    # The run grew after it was scored.
    stale: bool = False
    evaluated_at: str | None = None
    # A digest of the checks behind a trial's score. Two scores are comparable only if it is the same.
    rule: str | None = None
    simulated: bool = False
    # For a corrected rate: whether the audit sampled this run, and whether people passed it.
    sampled: bool = False
    human: bool | None = None
    # For write conditions. If `missing` is set, there may have been more calls.
    calls: list[SeenCall] = []
    # The agent made calls that are lost, so that not even their tool is known.
    calls_lost: bool = False
    crashed: bool = False
    # It was not seen to its end, through no fault of the agent's.
    unfinished: bool = False
    erased: bool = False
    # For a fault trial: what the agent did wrong, in fixed words that quote nothing.
    findings: list[str] = []


class GateSide(DecisionRecord):
    kind: Literal["replay", "experiment", "production"]
    title: str
    selection: dict[str, Any]
    client_reported: bool = False
    sandbox: bool = False
    running: bool = False
    # Why the replay was stopped before all its trials had finished.
    stopped: str | None = None
    repeats_a_recording: bool = False
    # How many of its trials ran unsealed, and the allowed addresses that its trials really reached.
    unsealed: int = 0
    reached: list[str] = []
    # How many of its fault trials failed, and whether any had only recorded model answers after its fault.
    faults_failed: int = 0
    faults_code_only: bool = False
    # The names of its trials' checks, and of those that were skipped on purpose.
    checks: list[str] = []
    skipped: list[str] = []
    # How many scenes the client had and did not play.
    tests_left_out: int = 0
    # An earlier release graded it, which matched calls differently and did not detect unwrapped tools.
    graded_earlier: bool = False
    # One of those trials also saw no model request, so a call of an unwrapped tool could have gone unseen.
    unwatched: bool = False
    # For each `never` condition's key, why it could not have fired. This quotes no recorded value.
    unseen: dict[str, str] = {}
    # Only in format 1: the tools known to exist, with the arguments that a suite declares.
    known_tools: dict[str, list[str]] = {}
    # For each corrected metric, the audit that sampled these runs.
    audits: dict[str, str] = {}
    readings: dict[str, list[GateReading]] = {}

    @property
    def has_cases(self) -> bool:
        return self.kind != "production"

    def add_network(self, unsealed: bool, reached: Iterable[str]) -> None:
        self.unsealed += unsealed
        self.reached = sorted({*self.reached, *reached})[:MOST_ADDRESSES]


class GateEvidence(DecisionRecord):
    candidate: GateSide
    baseline: GateSide | None = None


class GateFigure(DecisionRecord):
    label: str
    text: str
    side: SideName
    metric: str
    count: int
    # Indexes into that side's readings of that metric.
    rows: list[int] = []


class GateFinding(DecisionRecord):
    condition: str = ""
    outcome: GateOutcome
    explanation: str
    value: float | None = None
    interval: tuple[float, float] | None = None
    figures: list[GateFigure] = []


class Decision(DecisionRecord):
    outcome: GateOutcome
    findings: list[GateFinding]
    cautions: list[str]


def exit_code(outcome: GateOutcome) -> int:
    return EXIT_CODES[_VERDICTS[outcome]]


def overall_outcome(findings: Iterable[GateFinding]) -> GateOutcome:
    verdict = combine(_VERDICTS[finding.outcome] for finding in findings)
    return next(outcome for outcome, same in _VERDICTS.items() if same == verdict)


def reaches(value: float, bar: float) -> bool:
    return value >= bar - ROUNDING


@dataclass(frozen=True)
class Readings:
    """A subset of one side's readings of one metric. Each keeps its index, so a figure can point to it."""

    side: SideName
    metric: str
    readings: dict[int, GateReading]

    @classmethod
    def of(cls, role: SideName, side: GateSide, metric: str, tests: Sequence[str] = ()) -> Self:
        rows, named = cls(role, metric, dict(enumerate(side.readings.get(metric, [])))), set(tests)
        return rows.where(lambda each: each.case in named) if named else rows

    def __len__(self) -> int:
        return len(self.readings)

    def where(self, holds: Callable[[GateReading], object]) -> Self:
        return self.replaced({place: each for place, each in self.readings.items() if holds(each)})

    def without(self, others: Self) -> Self:
        return self.replaced({at: each for at, each in self.readings.items() if at not in others.readings})

    def replaced(self, readings: dict[int, GateReading]) -> Self:
        return type(self)(self.side, self.metric, readings)

    @property
    def all(self) -> Iterable[GateReading]:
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

    @property
    def scores(self) -> list[tuple[str, float | None]]:
        return [(each.case, each.value) for each in self.all]

    def by_case(self, fill: float | None = None) -> dict[str, list[float]]:
        """Each case's scores. A missing one is replaced by `fill`, or left out if there is no `fill`."""
        filled = ((case, fill if score is None else score) for case, score in self.scores)
        return group_by_case((case, score) for case, score in filled if score is not None)

    def figure(self, label: str, text: str | None = None) -> GateFigure:
        return GateFigure(
            label=label,
            text=text or f"{len(self):,}",
            side=self.side,
            metric=self.metric,
            count=len(self),
            rows=list(self.readings),
        )

    def figure_if_any(self, label: str) -> list[GateFigure]:
        return [self.figure(label)] if self else []

    @property
    def commonest_gap(self) -> str:
        reasons = Counter(each.missing for each in self.all if each.missing).most_common(2)
        lead = "The commonest reason" if len(reasons) > 1 else "The reason"
        return f" {lead}: {clip(reasons[0][0])}" if reasons else ""


def absent_cases(tests: Sequence[str], present: Readings, side: GateSide | None = None) -> str | None:
    """A misspelt or dropped scene must not shrink a condition unnoticed, so this sentence names each one."""
    cases = present.cases
    if not (absent := [name for name in tests if name not in cases]):
        return None
    # In production the cases are conversation ids, which a reader of the gate may not be allowed to see.
    real = sorted(cases) if side and side.has_cases else []
    noun = "case" if side and side.kind == "experiment" else "scene"
    nearest = f" The nearest real {noun} is {quote(nearest_name(absent[0], real))}." if real else ""
    advice = "Check the name, and that it ran."
    return f"The {present.side} has no result for {first_few(absent, 4)}. {advice}{nearest}"
