"""JSON lines, a JSON array, or an object that holds such an array."""

import json
import re
from collections.abc import Iterator
from typing import Any

from evals.datasets.files.columns import fields_of, repeated_name, unreadable

_BETWEEN = re.compile(r"[\s,\ufeff]*")


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        raise ValueError("a key is given twice")
    return found


_DECODER = json.JSONDecoder(object_pairs_hook=_object, strict=False)


def json_records(text: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each object, and the line on which it starts. In a wrapped array, that is the wrapper's line."""
    for line, value in _values(text):
        for record in _unwrapped(value):
            if not isinstance(record, dict):
                raise unreadable('A case must be a JSON object, such as {"input": "Hello"}.', line)
            if name := repeated_name(record):
                raise unreadable(f"Two keys are named {name}. Rename one.", line)
            yield line, record


def _values(text: str) -> Iterator[tuple[int, Any]]:
    position, counted, line, in_array = 0, 0, 1, False
    while (between := _BETWEEN.match(text, position)) and (position := between.end()) < len(text):
        line, counted = line + text.count("\n", counted, position), position
        # An array is walked and not decoded whole, so that each of its cases has a line.
        if text[position] == ("]" if in_array else "["):
            position, in_array = position + 1, not in_array
            continue
        try:
            value, position = _DECODER.raw_decode(text, position)
        except json.JSONDecodeError as error:
            message = f"This is not valid JSON at column {error.colno} ({error.msg}). Mend or remove it."
            raise unreadable(message, error.lineno) from None
        except RecursionError:
            raise unreadable("The JSON is nested too deeply. Flatten it.", line) from None
        except ValueError as error:
            raise unreadable(f"This JSON cannot be read ({error}). Mend or remove it.", line) from None
        yield line, value
    if in_array:
        raise unreadable("The JSON array has no closing ], so the file may be cut off. Save it again.")


def _unwrapped(value: Any) -> list[Any]:
    if isinstance(value, dict) and not {"case_id", "input"} & set(fields_of(value).values()):
        lists = [inner for inner in value.values() if isinstance(inner, list) and inner]
        if len(lists) == 1 and isinstance(lists[0][0], dict) and fields_of(lists[0][0]):
            return lists[0]
    return [value]
