"""Builds the test of one op on one shape of value. Negated ops reverse these."""

import math
from collections.abc import Callable
from typing import Any

from evals.scoring.comparisons import COMPARE_NUMBERS, ORDER
from evals.scoring.fields import Field, Shape
from evals.scoring.operands import Operand
from evals.scoring.patterns import Finder, compile_pattern
from evals.scoring.readers import AtLeast
from evals.scoring.trajectory.resemblance import plain_name
from evals.scoring.values import as_number, as_text
from evals.scoring.wording import MAX_QUOTED, clip, first_few, number_text, quote, quote_around

# Whether the op holds (None without evidence), and what was seen.
Verdict = tuple[bool | None, str | None]
Probe = Callable[[Any], Verdict]

NO_EVIDENCE: Verdict = (None, None)


def build_probe(field: Field, op: str, operand: Operand, *, negated: bool) -> Probe:
    if operand is None:
        return _presence(field.shape)
    if field.shape is Shape.CHOICE:
        return lambda value: NO_EVIDENCE if value is None else (value == operand, field.choices[value])
    if field.shape is Shape.ANY:
        return _attribute(op, operand)
    if isinstance(operand, str):
        if field.shape is Shape.NAMES and op == "contains" and negated:
            # A prohibition, which no other spelling of the name may slip past.
            return _names(lambda name: 0 if plain_name(name) == plain_name(operand) else None)
        if field.shape is Shape.NAMES:
            return _names(_finder("equals" if op == "contains" else op, operand))
        return _texts(_finder(op, operand))
    number = _number(op, operand)
    if field.shape is Shape.NAMES:
        return lambda names: NO_EVIDENCE if None in names else number(len(names))
    return number


def _presence(shape: Shape) -> Probe:
    def probe(value: Any) -> Verdict:
        if shape is Shape.NAMES:
            recorded = any(name is not None for name in value)
        else:
            recorded = None not in value if shape is Shape.TEXTS else not isinstance(value, AtLeast | None)
        return recorded, "recorded" if recorded else "not recorded"

    return probe


def _number(op: str, operand: float) -> Probe:
    compare = COMPARE_NUMBERS[op]

    def probe(value: Any) -> Verdict:
        if not isinstance(value, AtLeast):
            return NO_EVIDENCE if value is None else (compare(value, operand), number_text(value))
        # Settled only if no larger count would answer otherwise.
        answers = {compare(count, operand) for count in (value.seen, max(value.seen, operand), math.inf)}
        return answers.pop() if len(answers) == 1 else None, f"at least {value.seen}"

    return probe


def _finder(op: str, operand: str) -> Finder:
    if op == "matches":
        return compile_pattern(operand)
    if op == "contains":
        return lambda text: position if (position := text.find(operand)) >= 0 else None
    return lambda text: 0 if text == operand else None


def _texts(find: Finder) -> Probe:
    def probe(texts: list[str | None]) -> Verdict:
        for turn, text in enumerate(texts, 1):
            if text is not None and (position := find(text)) is not None:
                return True, quote_around(text, position) + (f" in turn {turn}" if len(texts) > 1 else "")
        if None in texts:
            return NO_EVIDENCE
        return False, quote(texts[0] or "") if len(texts) == 1 else f"in none of {len(texts)} turns"

    return probe


def _names(find: Finder) -> Probe:
    def probe(names: list[str | None]) -> Verdict:
        called = [name for name in dict.fromkeys(names) if name is not None]
        for name in called:
            if find(name) is not None:
                return True, clip(name)
        return NO_EVIDENCE if None in names else (False, first_few(called, 8) or "no tool calls")

    return probe


def _attribute(op: str, operand: str | float | bool) -> Probe:
    search = _texts(_finder(op, as_text(operand)))
    number = as_number(operand)

    def probe(value: Any) -> Verdict:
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

    return probe
