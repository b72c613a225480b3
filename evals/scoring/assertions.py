"""One assertion of a deterministic rule, ready to run."""

from typing import Any

from evals.scoring.comparisons import OPS
from evals.scoring.errors import InvalidConfig
from evals.scoring.expectation import WORDS, Expectation, unusable
from evals.scoring.fields import Field, Shape
from evals.scoring.operands import (
    MAX_TEXT,
    AssertionConfig,
    Operand,
    check_value_from,
    read_field,
    read_operand,
)
from evals.scoring.outcome import Check, Unscored
from evals.scoring.probes import build_probe
from evals.scoring.readers import Runs
from evals.scoring.values import as_text
from evals.scoring.wording import quote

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
            self._probe = build_probe(field, negates or config.op, operand, negated=negates is not None)
        except ValueError as bad_pattern:
            raise InvalidConfig(f"{place}.value", str(bad_pattern)) from None
        self._read = field.read
        self._negated = negates is not None
        self.needs_spans = field.needs_spans
        self.description = _describe(field, config.op, operand)
        self.missing = f"The trace did not record {config.field}. {field.advice}"
        self.config: dict[str, Any] = {"field": config.field, "op": config.op}
        if operand is not None:
            self.config["value" if isinstance(operand, str | bool) else "number"] = operand

    def check(self, runs: Runs) -> Check:
        held, observed = self._probe(self._read(runs))
        return Check(self.description, None if held is None else held != self._negated, observed)


class CaseAssertion:
    """One whose value is a part of the case, and so is known only with the case."""

    def __init__(self, config: AssertionConfig, place: str) -> None:
        field = read_field(config, place)
        check_value_from(config, place)
        assert config.value_from
        self._config, self.part = config, config.value_from
        self.needs_spans = field.needs_spans
        self.description = _sentence(field, config.op, f"[the case's {WORDS[self.part]}]")
        self.config: dict[str, Any] = {"field": config.field, "op": config.op, "value_from": self.part}

    def with_value(self, expected: Expectation) -> Assertion | Unscored:
        try:
            return Assertion(self._config.model_copy(update={"value": expected.part(self.part)}), "")
        except InvalidConfig as invalid:
            return unusable(self.part, invalid.cause)


def _describe(field: Field, op: str, operand: Operand) -> str:
    if isinstance(operand, str):
        words = field.choices.get(operand) or quote(operand, MAX_TEXT)
    else:
        words = "" if operand is None else as_text(operand)
    return _sentence(field, op, words)


def _sentence(field: Field, op: str, words: str) -> str:
    if field.shape is not Shape.NAMES:
        return f"{field.label} {OPS[op].label} {words}".rstrip()
    return _TOOL_CALL_SENTENCES.get(op, f"The number of tool calls {OPS[op].label} {{}}").format(words)
