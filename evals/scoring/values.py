"""Reads recorded values as numbers or text, since exporters write either as the other."""

import json
import math
import re
from typing import Any

from evals.scoring.wording import number_text

_WHOLE = re.compile(r"[+-]?[0-9]{1,40}")
_DECIMAL = re.compile(r"[+-]?(?:[0-9]{1,40}(?:\.[0-9]{0,40})?|\.[0-9]{1,40})(?:[eE][+-]?[0-9]{1,3})?")


def as_number(value: Any) -> float | None:
    """Whole numbers stay exact, so that 64-bit ids compare rightly."""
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
