"""A JSON value as a person types it: text as it is, and quotes only where they are needed."""

import json
from typing import Any

from pydantic_core import from_json


def read_value(typed: str) -> Any:
    try:
        return from_json(typed, allow_inf_nan=False)
    except ValueError:
        return typed


def write_value(value: Any) -> str:
    plain = isinstance(value, str) and value and value == value.strip() and value.isprintable()
    return value if plain and read_value(value) == value else json.dumps(value, ensure_ascii=False)
