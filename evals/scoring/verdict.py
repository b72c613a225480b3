"""The one rule for what passes. Reports, exit codes, pages, comparisons, experiments and gates all read it.

A pass is earned: it needs evidence that the agent worked, and that every check was graded and held.
A failure needs only to have been seen, so it stands however the trial ended. All else is no verdict.
Taking evidence away can therefore turn a pass or a failure into no verdict, but nothing into a pass.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, Self

Verdict = Literal["passed", "failed", "no_verdict"]

EXIT_CODES: dict[Verdict, int] = {"passed": 0, "failed": 1, "no_verdict": 3}


def verdict_of(held: bool | None) -> Verdict:
    return "no_verdict" if held is None else "passed" if held else "failed"


def held_by(verdict: Verdict) -> bool | None:
    return None if verdict == "no_verdict" else verdict == "passed"


def combine(parts: Iterable[Verdict]) -> Verdict:
    """Checks to a trial, trials to a test, tests to a run, conditions to a gate. No parts, no pass."""
    found = set(parts)
    return "failed" if "failed" in found else "passed" if found == {"passed"} else "no_verdict"


@dataclass(frozen=True, slots=True, kw_only=True)
class Conduct:
    """How far an agent is shown to have worked in one trial or run, whatever its checks say."""

    # Its own failure: it exited, hung, looped or left a turn unanswered.
    crashed: bool = False
    # Why it was not seen to its end, through no fault of its own. The sentence quotes no trace.
    unfinished: str | None = None

    @property
    def ran_to_its_end(self) -> bool:
        return not self.crashed and self.unfinished is None

    def earned(self, score: float | None) -> float | None:
        """A check's or evaluator's score as it counts: a zero stands, and more needs a working agent."""
        return score if self.ran_to_its_end or score == 0 else None

    def verdict(self, checks: Iterable[bool | None]) -> Verdict:
        """`checks` holds None for each that was not graded, and leaves out only those skipped on purpose."""
        worked = verdict_of(False if self.crashed else self.ran_to_its_end or None)
        return combine([worked, combine(map(verdict_of, checks))])


@dataclass(frozen=True, slots=True)
class PassRate:
    """Of the trials with a verdict. It is never shown without the number that have none."""

    passed: int
    failed: int
    no_verdict: int

    @classmethod
    def of(cls, verdicts: Iterable[Verdict]) -> Self:
        counts = Counter(verdicts)
        return cls(counts["passed"], counts["failed"], counts["no_verdict"])

    @property
    def verdicts(self) -> int:
        return self.passed + self.failed
