"""One assertion of a deterministic rule: validate its field, op and operand, and then check runs with it."""

import math
from collections.abc import Callable
from typing import Annotated, Any

from pydantic import StringConstraints

from evals.scoring.config import MAX_NUMBER, ConfigModel, InvalidConfig, unknown_name
from evals.scoring.fields import (
    ATTRIBUTE_PREFIX,
    COMPARE_NUMBERS,
    FIELDS,
    OPS,
    ORDER,
    SEARCH,
    AtLeast,
    RunField,
    Shape,
    find_field,
)
from evals.scoring.patterns import Finder, compile_pattern
from evals.scoring.scorer import (
    LABEL,
    OUTPUT,
    WORDS,
    CheckOutcome,
    Expectation,
    Runs,
    Unscored,
    unusable_expectation,
)
from evals.scoring.text import (
    MAX_QUOTED,
    as_number,
    as_text,
    clip,
    first_few,
    number_text,
    quote,
    quote_around,
)
from evals.scoring.tool_calls.loose_match import plain_name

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


_TOOL_CALL_SENTENCES = {
    "contains": "The tool {} is called",
    "not_contains": "The tool {} is not called",
    "matches": "A called tool's name matches the pattern {}",
    "not_matches": "No called tool's name matches the pattern {}",
    "exists": "At least one tool call is recorded",
    "not_exists": "No tool call is recorded",
}


class Assertion:
    def __init__(self, config: AssertionConfig, place: str) -> None:
        field = read_field(config, place)
        operand = read_operand(config, field, place)
        negates = OPS[config.op].negates
        try:
            self._test = build_value_test(field, negates or config.op, operand, negated=negates is not None)
        except ValueError as bad_pattern:
            raise InvalidConfig(f"{place}.value", str(bad_pattern)) from None
        self._read = field.read
        self._negated = negates is not None
        self.reads = field.part
        self.description = _describe(field, config.op, operand)
        self.missing = f"The trace did not record {config.field}. {field.advice}"
        self.config: dict[str, Any] = {"field": config.field, "op": config.op}
        if operand is not None:
            self.config["value" if isinstance(operand, str | bool) else "number"] = operand

    def check(self, runs: Runs) -> CheckOutcome:
        held, observed = self._test(self._read(runs))
        return CheckOutcome(self.description, None if held is None else held != self._negated, observed)

    def holds_for(self, value: Any) -> bool:
        """Whether it holds if its field has this value."""
        return bool(self._test(value)[0]) != self._negated


class CaseAssertion:
    """An assertion that compares with a part of a dataset's case, and so cannot run without one."""

    def __init__(self, config: AssertionConfig, place: str) -> None:
        field = read_field(config, place)
        check_value_from(config, place)
        assert config.value_from
        self._config, self.part = config, config.value_from
        self.reads = field.part
        self.description = _sentence(field, config.op, f"[the case's {WORDS[self.part]}]")
        self.config: dict[str, Any] = {"field": config.field, "op": config.op, "value_from": self.part}

    def with_value(self, expected: Expectation) -> Assertion | Unscored:
        try:
            return Assertion(self._config.model_copy(update={"value": expected.part(self.part)}), "")
        except InvalidConfig as invalid:
            return unusable_expectation(self.part, invalid.cause)


def _describe(field: RunField, op: str, operand: Operand) -> str:
    if isinstance(operand, str):
        words = field.choices.get(operand) or quote(operand, MAX_TEXT)
    else:
        words = "" if operand is None else as_text(operand)
    return _sentence(field, op, words)


def _sentence(field: RunField, op: str, words: str) -> str:
    if field.shape is not Shape.NAMES:
        return f"{field.label} {OPS[op].label} {words}".rstrip()
    return _TOOL_CALL_SENTENCES.get(op, f"The number of tool calls {OPS[op].label} {{}}").format(words)


def read_field(config: AssertionConfig, place: str) -> RunField:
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


def read_operand(config: AssertionConfig, field: RunField, place: str) -> Operand:
    """Check that the operand suits the field and the op, and give it one spelling."""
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
        return _number_operand(given, config, field, place)
    if config.number is not None:
        raise InvalidConfig(place, f"{config.op} on {config.field} compares text. Give it as value.")
    if isinstance(given, bool) and keeps_type:
        return given
    return _text_operand(given, config, field, place)


def _number_operand(given: Operand, config: AssertionConfig, field: RunField, place: str) -> float:
    number = as_number(given)
    if number is None or abs(number) > MAX_NUMBER:
        hint = " To look for a tool by name, use contains." if field.shape is Shape.NAMES else ""
        raise InvalidConfig(place, f"{config.op} on {config.field} needs a number.{hint}")
    if number == int(number):
        number = int(number)
    if field.numeric:
        _refuse_fixed_outcome(number, config, field, place)
    return number


def _refuse_fixed_outcome(number: float, config: AssertionConfig, field: RunField, place: str) -> None:
    """Refuse a comparison that would always hold or always fail, such as a count below zero."""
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


def _text_operand(given: Operand, config: AssertionConfig, field: RunField, place: str) -> str:
    if isinstance(given, bool):
        raise InvalidConfig(place, f"{config.op} on {config.field} needs text, not a boolean.")
    text = as_text(given)
    # A case's expected output may be longer than this, unless it is used as a pattern.
    if len(text) > MAX_TEXT and (config.value_from is None or config.op.endswith("matches")):
        raise InvalidConfig(place, f"is longer than {MAX_TEXT:,} characters.")
    if not text and config.op in SEARCH:
        raise InvalidConfig(place, "must not be empty.")
    if field.choices and text not in field.choices:
        raise InvalidConfig(place, unknown_name(f"value of {config.field}", text, field.choices))
    return text


# Whether the op holds, or None if there is no evidence, and what was seen.
Observation = tuple[bool | None, str | None]
ValueTest = Callable[[Any], Observation]

NO_EVIDENCE: Observation = (None, None)


def build_value_test(field: RunField, op: str, operand: Operand, *, negated: bool) -> ValueTest:
    """Build the test of one op on a field's value. For a negated op, the caller reverses the outcome."""
    if operand is None:
        return _presence_test(field.shape)
    if field.shape is Shape.CHOICE:
        return lambda value: NO_EVIDENCE if value is None else (value == operand, field.choices[value])
    if field.shape is Shape.ANY:
        return _attribute_test(op, operand)
    if isinstance(operand, str):
        if field.shape is Shape.NAMES and op == "contains" and negated:
            # This is a prohibition, so it also catches other spellings of the name.
            return _names_test(lambda name: 0 if plain_name(name) == plain_name(operand) else None)
        if field.shape is Shape.NAMES:
            return _names_test(_finder("equals" if op == "contains" else op, operand))
        return _texts_test(_finder(op, operand))
    number = _number_test(op, operand)
    if field.shape is Shape.NAMES:
        return lambda names: NO_EVIDENCE if None in names else number(len(names))
    return number


def _presence_test(shape: Shape) -> ValueTest:
    def test(value: Any) -> Observation:
        if shape is Shape.NAMES:
            recorded = any(name is not None for name in value)
        else:
            recorded = None not in value if shape is Shape.TEXTS else not isinstance(value, AtLeast | None)
        return recorded, "recorded" if recorded else "not recorded"

    return test


def _number_test(op: str, operand: float) -> ValueTest:
    compare = COMPARE_NUMBERS[op]

    def test(value: Any) -> Observation:
        if not isinstance(value, AtLeast):
            return NO_EVIDENCE if value is None else (compare(value, operand), number_text(value))
        # The true count may be higher, so there is an outcome only if every higher count gives the same one.
        answers = {compare(count, operand) for count in (value.seen, max(value.seen, operand), math.inf)}
        return answers.pop() if len(answers) == 1 else None, f"at least {value.seen}"

    return test


def _finder(op: str, operand: str) -> Finder:
    if op == "matches":
        return compile_pattern(operand)
    if op == "contains":
        return lambda text: position if (position := text.find(operand)) >= 0 else None
    return lambda text: 0 if text == operand else None


def _texts_test(find: Finder) -> ValueTest:
    def test(texts: list[str | None]) -> Observation:
        for turn, text in enumerate(texts, 1):
            if text is not None and (position := find(text)) is not None:
                return True, quote_around(text, position) + (f" in turn {turn}" if len(texts) > 1 else "")
        if None in texts:
            return NO_EVIDENCE
        return False, quote(texts[0] or "") if len(texts) == 1 else f"in none of {len(texts)} turns"

    return test


def _names_test(find: Finder) -> ValueTest:
    def test(names: list[str | None]) -> Observation:
        called = [name for name in dict.fromkeys(names) if name is not None]
        for name in called:
            if find(name) is not None:
                return True, clip(name)
        return NO_EVIDENCE if None in names else (False, first_few(called, 8) or "no tool calls")

    return test


def _attribute_test(op: str, operand: str | float | bool) -> ValueTest:
    search = _texts_test(_finder(op, as_text(operand)))
    number = as_number(operand)

    def test(value: Any) -> Observation:
        if value is None:
            return NO_EVIDENCE
        text = as_text(value)
        if isinstance(operand, bool):
            return text.lower() == as_text(operand), clip(text, MAX_QUOTED)
        # Two texts are compared as text, so that "1.10" is not "1.1".
        both_text = isinstance(value, str) and isinstance(operand, str)
        if op not in COMPARE_NUMBERS or number is None or both_text:
            return search([text])
        recorded = as_number(value)
        if recorded is None:
            return None if op in ORDER else False, f"{quote(text)}, which is not a number"
        return COMPARE_NUMBERS[op](recorded, number), clip(text, MAX_QUOTED)

    return test
