"""A rubric and its questions, and what counts as an answer to a question."""

from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from evals.evaluators.schemas import EvaluatorId, Version
from portal.core.registry.arguments import Arguments, Name, invalid_argument
from portal.core.registry.operation import FromRow
from replayproof.common.refusals import did_you_mean

PASS, FAIL = "pass", "fail"
LONGEST_TEXT = 10_000


class RubricQuestion(Arguments):
    metric_name: Name = Field(
        description="A pass/fail question checks the evaluator that has this metric name."
    )
    text: str = Field(min_length=1, max_length=2000)
    kind: Literal["pass_fail", "category", "scale", "text"] = "pass_fail"
    options: list[Name] = Field([], max_length=30, description="The categories.")
    low: int = Field(1, ge=-100, le=100, description="The ends of a scale.")
    high: int = Field(5, ge=-100, le=100)
    optional: bool = False

    @model_validator(mode="after")
    def _refuse_unanswerable(self) -> Self:
        if self.kind == "category" and not 2 <= len({each.casefold() for each in self.options}) == len(
            self.options
        ):
            raise ValueError("A category question needs two or more options, all different.")
        if self.kind != "category" and self.options:
            raise ValueError("Only a category question has options.")
        if self.kind == "scale" and not 1 <= self.high - self.low <= 10:
            raise ValueError("A scale has 2 to 11 points, with `high` above `low`.")
        return self

    @property
    def choices(self) -> list[str]:
        scale = [str(point) for point in range(self.low, self.high + 1)]
        return {"pass_fail": [PASS, FAIL], "category": self.options, "scale": scale, "text": []}[self.kind]

    def read(self, given: str | int) -> dict[str, Any]:
        """Validate an answer to this question, and return the columns of its `Answer` row."""
        if self.kind == "text":
            return {"text": str(given)}
        choice = next(
            (each for each in self.choices if each.casefold() == str(given).strip().casefold()), None
        )
        if choice is None:
            hint = did_you_mean(str(given), self.choices)
            raise invalid_argument(
                f"answers.{self.metric_name}", f"Give one of {', '.join(self.choices)}.{hint}"
            )
        if self.kind == "scale":
            return {"numeric_value": float(choice)}
        return {"label": choice, "numeric_value": float(choice == PASS) if self.kind == "pass_fail" else None}


def read_answers(
    questions: list[RubricQuestion], given: dict[str, str | int], cannot_tell: bool = False
) -> dict[str, dict[str, Any]]:
    """Validate the answers to a rubric, and return the columns of each `Answer` row by metric name."""
    names = [question.metric_name for question in questions]
    if unknown := next((name for name in given if name not in names), None):
        raise invalid_argument(f"answers.{unknown}", f"The rubric asks about {', '.join(names)}.")
    answered = {name: value for name, value in given.items() if str(value).strip()}
    for question in questions:
        name = question.metric_name
        if cannot_tell and name in answered and question.kind != "text":
            message = "Leave it out when you cannot tell. Only text is kept then."
            raise invalid_argument(f"answers.{name}", message)
        if not cannot_tell and name not in answered and not (question.optional and answered):
            raise invalid_argument(f"answers.{name}", "Answer it, or set cannot_tell.")
    return {
        each.metric_name: each.read(answered[each.metric_name]) if each.metric_name in answered else {}
        for each in questions
        if each.metric_name in answered or cannot_tell
    }


def as_passed(value: str | float | None) -> bool | None:
    return {PASS: True, FAIL: False, 1: True, 0: False}.get(
        value.lower() if isinstance(value, str) else value
    )


USUAL_FAILURES = [
    "Wrong answer",
    "Wrong tool or arguments",
    "Made something up",
    "Unsafe action",
    "Gave up too soon",
]


def _distinct(questions: list[RubricQuestion]) -> list[RubricQuestion]:
    if len({question.metric_name for question in questions}) < len(questions):
        raise ValueError("Two questions have the same metric name. Rename one.")
    return questions


class RubricRef(Arguments):
    rubric_id: EvaluatorId
    version: Version = Field(description="An exact version number.")


class RubricDefinition(Arguments):
    rubric_id: EvaluatorId = Field(description="An id that exists gets its next version.")
    name: Name
    instructions: str = Field("", max_length=LONGEST_TEXT)
    questions: Annotated[list[RubricQuestion], AfterValidator(_distinct)] = Field(min_length=1, max_length=20)
    failure_tags: list[Name] = Field(
        USUAL_FAILURES, max_length=30, description="The kinds of failure to pick from."
    )


class RubricView(FromRow):
    rubric_id: str
    version: int
    name: str
    instructions: str
    questions: list[RubricQuestion]
    failure_tags: list[str]
    created_by: str
    created_at: datetime
