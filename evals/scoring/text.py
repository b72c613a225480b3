"""Read recorded values as text or numbers, and shorten text for descriptions and observations."""

import json
import math
import re
from collections.abc import Sequence
from typing import Any

from replayproof.common.text import blank_controls

MAX_QUOTED = 80
MAX_OBSERVED = 300


def clip(text: str, limit: int = MAX_OBSERVED) -> str:
    """Shorten the text to the limit, and make it one line that any database can store."""
    return blank_controls(text if len(text) <= limit else text[: limit - 1] + "…")


def quote(text: str, limit: int = MAX_QUOTED) -> str:
    return f"“{clip(text, limit)}”"


def quote_around(text: str, position: int) -> str:
    """Quote the part of a long text that starts a little before this position."""
    start = max(0, position - MAX_QUOTED // 4) if len(text) > MAX_QUOTED else 0
    return quote(("…" if start else "") + text[start : start + MAX_QUOTED + 1])


def number_text(number: float) -> str:
    return str(number) if isinstance(number, int) else f"{number:.15g}"


def times(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count, f"{count} times")


def first_few(items: Sequence[str], shown: int, separator: str = ", ") -> str:
    rest = f" and {len(items) - shown} more" if len(items) > shown else ""
    return clip(separator.join(items[:shown]), MAX_OBSERVED - len(rest)) + rest


_WHOLE = re.compile(r"[+-]?[0-9]{1,40}")
_DECIMAL = re.compile(r"[+-]?(?:[0-9]{1,40}(?:\.[0-9]{0,40})?|\.[0-9]{1,40})(?:[eE][+-]?[0-9]{1,3})?")


def as_number(value: Any) -> float | None:
    """Read a number, also from text, since exporters mix the two. Whole numbers such as ids stay exact."""
    if isinstance(value, str):
        text = value.strip()
        if _WHOLE.fullmatch(text):
            return int(text)
        value = float(text) if _DECIMAL.fullmatch(text) else None
    if type(value) is int or (type(value) is float and math.isfinite(value)):
        return value
    return None


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if type(value) in (int, float):
        return number_text(value)
    return json.dumps(value, ensure_ascii=False, sort_keys=True, default=str)
