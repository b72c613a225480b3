"""Checks that an assertion's op and operand suit its field, and gives the operand one spelling."""

from typing import Annotated, Any

from pydantic import StringConstraints

from evals.scoring.comparisons import COMPARE_NUMBERS, OPS, ORDER, SEARCH
from evals.scoring.config_json import MAX_NUMBER, ConfigModel
from evals.scoring.errors import InvalidConfig, unknown_name
from evals.scoring.expectation import LABEL, OUTPUT
from evals.scoring.fields import ATTRIBUTE_PREFIX, FIELDS, Field, Shape, find_field
from evals.scoring.values import as_number, as_text

MAX_TEXT = 2_000

Operand = str | float | bool | None


class AssertionConfig(ConfigModel):
    field: Annotated[str, StringConstraints(max_length=300)]
    op: str
    value: Any = None
    number: Any = None
    value_from: str | None = None

    @property
    def operand_key(self) -> str:
        return "value" if self.number is None else "number"


def read_field(config: AssertionConfig, place: str) -> Field:
    field = find_field(config.field)
    if field is None:
        names = [*FIELDS, f"{ATTRIBUTE_PREFIX}<key>"]
        raise InvalidConfig(f"{place}.field", unknown_name("field", config.field, names))
    if config.op not in OPS:
        raise InvalidConfig(f"{place}.op", unknown_name("op", config.op, OPS))
    if config.op not in field.ops:
        why = "" if OPS[config.op].takes_operand else ", which every run has"
        cause = f"{config.op} does not fit {config.field}{why}. Use one of {', '.join(field.ops)}."
        raise InvalidConfig(f"{place}.op", cause)
    return field


def check_value_from(config: AssertionConfig, place: str) -> None:
    if config.value_from not in (sources := (OUTPUT, LABEL)):
        raise InvalidConfig(f"{place}.value_from", unknown_name("source", config.value_from or "", sources))
    if config.value is not None or config.number is not None:
        raise InvalidConfig(place, f"has both {config.operand_key} and value_from. Give one.")
    if not OPS[config.op].takes_operand:
        raise InvalidConfig(f"{place}.value_from", f"{config.op} takes no value. Remove it.")


def read_operand(config: AssertionConfig, field: Field, place: str) -> Operand:
    if config.value is not None and config.number is not None:
        raise InvalidConfig(place, "has both value and number. Give one.")
    given = getattr(config, config.operand_key)
    wants_number = config.op in ORDER or (field.numeric and config.op not in SEARCH)
    if given is None:
        if OPS[config.op].takes_operand:
            raise InvalidConfig(place, f"{config.op} needs a {'number' if wants_number else 'value'}.")
        return None
    place = f"{place}.{config.operand_key}"
    if not OPS[config.op].takes_operand:
        raise InvalidConfig(place, f"{config.op} takes no {config.operand_key}. Remove it.")
    if not isinstance(given, str | int | float):
        raise InvalidConfig(place, "must be text, a number or a boolean.")
    keeps_type = field.shape is Shape.ANY and config.op not in SEARCH
    if wants_number or (keeps_type and (config.number is not None or type(given) in (int, float))):
        return _number(given, config, field, place)
    if config.number is not None:
        raise InvalidConfig(place, f"{config.op} on {config.field} compares text. Give it as value.")
    if isinstance(given, bool) and keeps_type:
        return given
    return _text(given, config, field, place)


def _number(given: Operand, config: AssertionConfig, field: Field, place: str) -> float:
    number = as_number(given)
    if number is None or abs(number) > MAX_NUMBER:
        hint = " To look for a tool by name, use contains." if field.shape is Shape.NAMES else ""
        raise InvalidConfig(place, f"{config.op} on {config.field} needs a number.{hint}")
    if number == int(number):
        number = int(number)
    if field.numeric:
        _refuse_fixed_outcome(number, config, field, place)
    return number


def _refuse_fixed_outcome(number: float, config: AssertionConfig, field: Field, place: str) -> None:
    op = OPS[config.op]
    compare = COMPARE_NUMBERS[op.negates or config.op]
    # If the outcome can vary at all, it varies among the least value and the operand's neighbours.
    nearest = int(number) if field.whole else number
    samples = [value for value in (field.minimum, nearest, int(number) + 1) if value >= field.minimum]
    outcomes = {compare(value, number) != bool(op.negates) for value in [*samples, field.minimum + 1]}
    if len(outcomes) == 1:
        kind = "a whole number" if field.whole else "a number"
        never = "fail" if outcomes.pop() else "hold"
        cause = f"{config.field} is {kind}, at least {field.minimum}, so this could never {never}."
        raise InvalidConfig(place, cause)


def _text(given: Operand, config: AssertionConfig, field: Field, place: str) -> str:
    if isinstance(given, bool):
        raise InvalidConfig(place, f"{config.op} on {config.field} needs text, not a boolean.")
    text = as_text(given)
    # A case's answer may be long. A pattern may not.
    if len(text) > MAX_TEXT and (config.value_from is None or config.op.endswith("matches")):
        raise InvalidConfig(place, f"is longer than {MAX_TEXT:,} characters.")
    if not text and config.op in SEARCH:
        raise InvalidConfig(place, "must not be empty.")
    if field.choices and text not in field.choices:
        raise InvalidConfig(place, unknown_name(f"value of {config.field}", text, field.choices))
    return text
