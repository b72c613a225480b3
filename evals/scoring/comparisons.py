"""The ops of a deterministic assertion."""

import operator
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Op:
    label: str
    # The op whose verdict this one reverses.
    negates: str | None = None
    takes_operand: bool = True


OPS: dict[str, Op] = {
    "equals": Op("is"),
    "not_equals": Op("is not", negates="equals"),
    "contains": Op("contains"),
    "not_contains": Op("does not contain", negates="contains"),
    "matches": Op("matches the pattern"),
    "not_matches": Op("does not match the pattern", negates="matches"),
    "lt": Op("is less than"),
    "lte": Op("is at most"),
    "gt": Op("is more than"),
    "gte": Op("is at least"),
    "exists": Op("is recorded", takes_operand=False),
    "not_exists": Op("is not recorded", negates="exists", takes_operand=False),
}

EQUALITY = ("equals", "not_equals")
SEARCH = ("contains", "not_contains", "matches", "not_matches")
ORDER = ("lt", "lte", "gt", "gte")
PRESENCE = ("exists", "not_exists")

COMPARE_NUMBERS: dict[str, Callable[[float, float], bool]] = {
    "equals": operator.eq,
    "lt": operator.lt,
    "lte": operator.le,
    "gt": operator.gt,
    "gte": operator.ge,
}
