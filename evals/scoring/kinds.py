"""The kinds of evaluator, and of the things they score."""

from enum import StrEnum


class EvaluatorKind(StrEnum):
    DETERMINISTIC = "EVALUATOR_KIND_DETERMINISTIC"
    TRAJECTORY = "EVALUATOR_KIND_TRAJECTORY"
    DECISION_SCORE = "EVALUATOR_KIND_DECISION_SCORE"


class SubjectKind(StrEnum):
    RUN = "SUBJECT_KIND_AGENT_RUN"
    CONVERSATION = "SUBJECT_KIND_CONVERSATION"
