"""The kinds of evaluator, and of the things they score."""

from collections.abc import Callable
from enum import StrEnum

from evals.scoring.deterministic import DeterministicRule
from evals.scoring.judge import Judge
from evals.scoring.scorer import Rule, Scorer
from evals.scoring.tool_calls.checks import CallPattern
from evals.scoring.trajectory import TrajectoryRule, read_trajectory_config


class EvaluatorKind(StrEnum):
    DETERMINISTIC = "EVALUATOR_KIND_DETERMINISTIC"
    TRAJECTORY = "EVALUATOR_KIND_TRAJECTORY"
    DECISION_SCORE = "EVALUATOR_KIND_DECISION_SCORE"


class SubjectKind(StrEnum):
    RUN = "SUBJECT_KIND_AGENT_RUN"
    CONVERSATION = "SUBJECT_KIND_CONVERSATION"


_BUILDERS: dict[EvaluatorKind, Callable[[str], Scorer]] = {
    EvaluatorKind.DETERMINISTIC: DeterministicRule,
    EvaluatorKind.TRAJECTORY: TrajectoryRule,
}


def build_scorer(kind: EvaluatorKind, config_json: str) -> Scorer:
    """Raises InvalidConfig for a config that is malformed, could never hold or could never fail."""
    # Stored versions come through here on every load, so validation may loosen but must never tighten.
    return _BUILDERS[kind](config_json)


def build_rule(kind: EvaluatorKind, config_json: str) -> Rule:
    return Judge(config_json) if kind == EvaluatorKind.DECISION_SCORE else build_scorer(kind, config_json)


def prohibitions_in(kind: str, config_json: str) -> dict[str, CallPattern]:
    """Of a valid config of any kind."""
    return read_trajectory_config(config_json).prohibitions if kind == EvaluatorKind.TRAJECTORY else {}
