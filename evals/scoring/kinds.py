"""The kinds of evaluator, and of the things they score."""

from enum import StrEnum


class EvaluatorKind(StrEnum):
    DETERMINISTIC = "EVALUATOR_KIND_DETERMINISTIC"
    TRAJECTORY = "EVALUATOR_KIND_TRAJECTORY"


class SubjectKind(StrEnum):
    RUN = "SUBJECT_KIND_AGENT_RUN"
    CONVERSATION = "SUBJECT_KIND_CONVERSATION"
