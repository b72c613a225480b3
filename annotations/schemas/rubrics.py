from datetime import datetime
from typing import Annotated

from pydantic import AfterValidator, Field

from annotations.questions import LONGEST_TEXT, Question
from evals.evaluators.schemas import EvaluatorId, Version
from portal.core.registry.arguments import Arguments, Name
from portal.core.registry.operation import FromRow

USUAL_FAILURES = [
    "Wrong answer",
    "Wrong tool or arguments",
    "Made something up",
    "Unsafe action",
    "Gave up too soon",
]


def _distinct(questions: list[Question]) -> list[Question]:
    if len({question.metric_name for question in questions}) < len(questions):
        raise ValueError("Two questions have the same metric_name. Rename one.")
    return questions


class RubricRef(Arguments):
    rubric_id: EvaluatorId
    version: Version = Field(description="An exact version number.")


class RubricDefinition(Arguments):
    rubric_id: EvaluatorId = Field(description="An id that exists gets its next version.")
    name: Name
    instructions: str = Field("", max_length=LONGEST_TEXT)
    questions: Annotated[list[Question], AfterValidator(_distinct)] = Field(min_length=1, max_length=20)
    failure_tags: list[Name] = Field(
        USUAL_FAILURES, max_length=30, description="The kinds of failure to pick from."
    )


class RubricView(FromRow):
    rubric_id: str
    version: int
    name: str
    instructions: str
    questions: list[Question]
    failure_tags: list[str]
    created_by: str
    created_at: datetime
