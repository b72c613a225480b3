"""What scoring gives: a score, or the reason there is none."""

import hashlib
import json
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from evals.scoring.text import clip
from portal.traces.run import RunSummary

EVIDENCE_MISSING = "evidence_missing"


@dataclass(frozen=True, slots=True)
class CheckOutcome:
    # Made from the config alone, and from the case if the config refers to one.
    description: str
    # None when the trace holds no evidence either way.
    held: bool | None
    # The only place in an outcome where trace content may appear.
    observed: str | None


@dataclass(frozen=True, slots=True)
class Score:
    value: float
    checks: tuple[CheckOutcome, ...]
    level: str | None = None


@dataclass(frozen=True, slots=True)
class Unscored:
    code: str
    reason: str
    checks: tuple[CheckOutcome, ...]


def evidence_missing(reasons: Iterable[str], checks: tuple[CheckOutcome, ...]) -> Unscored:
    return Unscored(EVIDENCE_MISSING, " ".join(dict.fromkeys(reasons)), checks)


NO_RUNS = evidence_missing(["There is no run to score. Send its trace first."], ())

# MERGED: What a dataset's case expects. A rule that refers to it can score a run only as a trial of that case.


# How a config names each part.
OUTPUT, CALLS, LABEL = "case.expected_output", "case.expected_calls", "case.expected_label"
WORDS = {OUTPUT: "expected output", CALLS: "expected calls", LABEL: "expected label"}


@dataclass(frozen=True, slots=True)
class Expectation:
    """Holds only the parts that the evaluator reads, so that a change to another part loses no result."""

    expected_output: Any = None
    # An empty list expects no call. None says nothing about calls.
    expected_calls: list[dict[str, Any]] | None = None
    expected_label: Any = None

    def part(self, name: str) -> Any:
        return getattr(self, attribute_of(name))

    @property
    def digest(self) -> str:
        text = json.dumps([self.expected_output, self.expected_calls, self.expected_label], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()


def attribute_of(part: str) -> str:
    return part.removeprefix("case.")


def in_words(parts: Iterable[str], joint: str = " and ") -> str:
    return joint.join(WORDS[part] for part in parts)


def unusable_expectation(part: str, cause: str) -> Unscored:
    return Unscored(
        "expectation_invalid", clip(f"The case's {WORDS[part]} does not suit this rule: {cause}"), ()
    )


def missing_expectation(expects: Collection[str], expected: Expectation | None) -> Unscored | None:
    """Why a rule that reads these parts of a case cannot be applied."""
    if not expects:
        return None
    if expected is None:
        reason = (
            f"It compares with a case's {in_words(expects)}, and there is no case here. "
            "Use it in an experiment on a dataset."
        )
        return Unscored("case_required", reason, ())
    if absent := [part for part in expects if expected.part(part) is None]:
        reason = f"The case has no {in_words(absent, ' or ')}. Add it and freeze a new version."
        return Unscored("expectation_missing", reason, ())
    return None


# MERGED: The one callable that every kind of evaluator becomes.


class Rule(Protocol):
    # Validated, with defaults filled in and one spelling for each meaning.
    config: dict[str, Any]
    # A sentence for each check, in the order of an outcome's checks.
    description: list[str]
    # How the checks combine into the score.
    summary: str
    # The parts of a case that it compares with. With any, it can score a run only as a trial of a case.
    expects: tuple[str, ...]


class Scorer(Rule, Protocol):
    """A rule that is free to run."""

    # False when a RunSummary is enough.
    needs_spans: bool
    # False when a RunWithCalls is enough. When True, the runs must be full Runs.
    needs_messages: bool

    def __call__(self, runs: Sequence[RunSummary], expected: Expectation | None = None) -> Score | Unscored:
        """Scores one run, or a conversation's runs, oldest first."""
        ...
