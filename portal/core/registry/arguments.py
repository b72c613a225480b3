"""The base class and common field types of operations' inputs, and the messages for invalid input."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Annotated, Any, Self, TypeVar

from pydantic import (
    AfterValidator,
    AwareDatetime,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationError,
    model_validator,
)
from pydantic_core import ErrorDetails, PydanticCustomError

from replayproof.common.refusals import Refusal, did_you_mean

MOST_PROBLEMS_NAMED = 5
_GIVE_A_TIME = "Give an RFC 3339 time with its zone, such as 2026-11-03T09:00:00Z."


def _holds_nul(value: Any) -> bool:
    if isinstance(value, dict):
        return any(map(_holds_nul, value.items()))
    if isinstance(value, list | tuple):
        return any(map(_holds_nul, value))
    return isinstance(value, str) and "\0" in value


def field_error(field: str, problem: str) -> PydanticCustomError:
    """Raise this in a validator of a whole model to blame one of its fields."""
    return PydanticCustomError("field", "{problem}", {"field": field[:100], "problem": problem})


class Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, serialize_by_alias=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_and_unstorable(cls, raw: Any) -> Any:
        if isinstance(raw, Mapping):
            known = [field.alias or name for name, field in cls.model_fields.items()]
            for name, value in raw.items():
                if name not in known:
                    hint = did_you_mean(name, known) or f" The fields are: {', '.join(known) or 'none'}."
                    raise field_error(name, f"There is no such field.{hint}")
                if _holds_nul(value):
                    raise field_error(name, "Text cannot hold a NUL character.")
        return raw


def _in_utc(time: datetime) -> datetime:
    if not 1900 <= time.year <= 3000:
        raise ValueError("Give a time between the years 1900 and 3000.")
    return time.astimezone(UTC)


def _require_date(time: Any) -> Any:
    # pydantic would read 2026 as seconds since 1970, and the window would quietly match everything.
    if not isinstance(time, datetime) and not re.match(r"\d{4}-", str(time)):
        raise ValueError(_GIVE_A_TIME)
    return time


Time = Annotated[AwareDatetime, BeforeValidator(_require_date), AfterValidator(_in_utc)]


class Window(Arguments):
    start: Time | None = Field(None, alias="from", description="Earliest time, included (RFC 3339).")
    end: Time | None = Field(None, alias="to", description="Latest time, excluded (RFC 3339).")

    @model_validator(mode="after")
    def _refuse_backwards(self) -> Self:
        if self.start and self.end and self.start > self.end:
            raise field_error("from", "It is later than `to`. Swap the two.")
        return self

    def lookups(self, column: str) -> dict[str, datetime]:
        bounds = {f"{column}__gte": self.start, f"{column}__lt": self.end}
        return {lookup: time for lookup, time in bounds.items() if time}


In = TypeVar("In", bound=Arguments)
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=120)]
Count = Annotated[int, Field(ge=0, le=1_000_000_000)]

Value = TypeVar("Value")
# The command line cannot send null, so the words "none" and "null" stand for it.
OrNone = Annotated[Value | None, BeforeValidator(lambda given: None if given in ("none", "null") else given)]


def invalid_argument(field: str, problem: str) -> Refusal:
    """The API's message starts with the field's name. A form shows only the problem, at that field."""
    return Refusal("invalid_argument", f"{field}: {problem}", field=field)


class InvalidArguments(Refusal):
    """Everything that pydantic found wrong with a request, as one message and as one refusal a field."""

    def __init__(self, problems: list[Refusal]) -> None:
        super().__init__("invalid_argument", " ".join(each.message for each in problems))
        self.problems = problems


def parse_arguments(model: type[In], raw: Mapping[str, Any]) -> In:
    try:
        return model.model_validate(raw)
    except ValidationError as error:
        raise InvalidArguments(list(map(refusal_for, error.errors()[:MOST_PROBLEMS_NAMED]))) from None


def refusal_for(error: ErrorDetails) -> Refusal:
    """Word one of pydantic's errors. Its field is a dotted path, such as `variants.0.name`."""
    context = error.get("ctx", {})
    path = [*error["loc"], context["field"]] if "field" in context else error["loc"]
    problem = str(context["error"]) if error["type"] == "value_error" else error["msg"]
    if error["type"].startswith(("datetime", "timezone")):
        problem = _GIVE_A_TIME
    if error["type"] == "model_type":
        problem = "Give a JSON object."
    sentence = problem if problem.endswith("?") else f"{problem.rstrip('.')}."
    return invalid_argument(".".join(map(str, path)) or "request", sentence)
