"""A provider's JSON, which may have any shape."""

import json
from decimal import Decimal
from typing import Any


def parse(body: bytes) -> Any:
    """None when it is not JSON. Every number is a finite Decimal, so that no cost passes through a float."""
    try:
        text = body.decode("utf-8-sig", errors="replace")
        return json.loads(text, parse_float=_number, parse_int=_number, parse_constant=lambda _: None)
    except (ValueError, RecursionError):
        return None


def member(value: Any, *path: str) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _number(text: str) -> Decimal | None:
    try:
        return Decimal(text)
    except ArithmeticError:
        return None
