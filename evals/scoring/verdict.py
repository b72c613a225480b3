"""The one rule for what passes. Reports, exit codes, pages, comparisons, experiments and gates all use it.

A pass is earned. It needs evidence that the agent worked, and that every check was graded and held. A failure
only needs to have been seen, so it stands however the trial ended. Everything else is "no verdict". Taking
evidence away can therefore turn a pass or a failure into no verdict, but it never turns anything into a pass.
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
    """One failure fails the whole, and a pass needs at least one part and every part to pass."""
    found = set(parts)
    return "failed" if "failed" in found else "passed" if found == {"passed"} else "no_verdict"


@dataclass(frozen=True, slots=True, kw_only=True)
class Conduct:
    """How far the evidence shows that the agent worked in one trial or run, whatever its checks say."""

    # The agent itself failed: it exited, hung, looped or left a turn unanswered.
    crashed: bool = False
    # Why the agent was not seen to its end, if that was not its own fault. This never quotes a trace.
    unfinished: str | None = None

    @property
    def ran_to_its_end(self) -> bool:
        return not self.crashed and self.unfinished is None

    def earned(self, score: float | None) -> float | None:
        """The score as it counts. A zero always counts, and any other only if the agent ran to its end."""
        return score if self.ran_to_its_end or score == 0 else None

    def verdict(self, checks: Iterable[bool | None]) -> Verdict:
        """`checks` has None for each check that was not graded. Leave out only those skipped on purpose."""
        worked = verdict_of(False if self.crashed else self.ran_to_its_end or None)
        return combine([worked, combine(map(verdict_of, checks))])


@dataclass(frozen=True, slots=True)
class PassRate:
    """The counts behind a pass rate. Always show it together with the number of trials with no verdict."""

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
