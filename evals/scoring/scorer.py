"""The one callable that every kind of evaluator becomes."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from evals.scoring.deterministic import DeterministicScorer
from evals.scoring.expectation import Expectation
from evals.scoring.judge.judge import Judge
from evals.scoring.kinds import EvaluatorKind
from evals.scoring.outcome import Score, Unscored
from evals.scoring.trajectory.scorer import TrajectoryScorer
from portal.traces.run import RunSummary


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


_BUILDERS: dict[EvaluatorKind, Callable[[str], Scorer]] = {
    EvaluatorKind.DETERMINISTIC: DeterministicScorer,
    EvaluatorKind.TRAJECTORY: TrajectoryScorer,
}


def build_scorer(kind: EvaluatorKind, config_json: str) -> Scorer:
    """Raises InvalidConfig for a config that is malformed, could never hold or could never fail."""
    # Stored versions come through here on every load, so validation may loosen but must never tighten.
    return _BUILDERS[kind](config_json)


def build_rule(kind: EvaluatorKind, config_json: str) -> Rule:
    return Judge(config_json) if kind == EvaluatorKind.DECISION_SCORE else build_scorer(kind, config_json)
