"""Python values as JSON values."""

import os
import sys

from replayproof_sdk.jsontext import dumps

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def plain(value: "Any", as_sent: bool = False) -> "Any":
    """`as_sent` leaves out the fields of a pydantic model that nobody set, as the model's call did."""
    kind = type(value)
    if value is None or kind is str or kind is int or kind is bool:
        return value
    if _is(value, "enum", "Enum"):
        return plain(value.value, as_sent)
    if isinstance(value, float):
        return float(value) if value - value == 0 else str(value)
    if isinstance(value, str | int):
        return value
    if kind is dict or _is(value, "_collections_abc", "Mapping"):
        return {_key(key): plain(item, as_sent) for key, item in value.items()}
    if isinstance(value, list | tuple) or _is(value, "collections", "deque"):
        return [plain(item, as_sent) for item in value]
    if isinstance(value, set | frozenset):
        return sorted((plain(item, as_sent) for item in value), key=dumps)
    if hasattr(kind, "model_dump"):
        return plain(value.model_dump(mode="json", by_alias=True, exclude_unset=as_sent))
    if hasattr(kind, "__fields_set__"):  # pydantic 1
        return plain(value.dict(by_alias=True, exclude_unset=as_sent))
    if hasattr(kind, "__dataclass_fields__"):
        from dataclasses import fields

        return {field.name: plain(getattr(value, field.name), as_sent) for field in fields(value)}
    return _scalar(value)


def plain_or_text(value: object) -> "Any":
    try:
        return plain(value)
    except (TypeError, ValueError, RecursionError):
        return str(value)


def _scalar(value: "Any") -> "Any":
    if _is(value, "datetime", "date") or _is(value, "datetime", "time"):
        return value.isoformat().replace("+00:00", "Z")
    if _is(value, "decimal", "Decimal"):
        exact = value.is_finite() and type(value)(repr(float(value))) == value
        return float(value) if exact else str(value)
    if _is(value, "uuid", "UUID") or isinstance(value, os.PathLike):
        return str(value)
    if isinstance(value, bytes | bytearray):
        return value.decode(errors="backslashreplace")
    # Durations, URLs and the like, written as the framework that parsed them would write them.
    if (core := sys.modules.get("pydantic_core")) and not hasattr(value, "__next__"):
        return core.to_jsonable_python(value)
    if _is(value, "datetime", "timedelta"):
        return value.total_seconds()
    raise TypeError(f"{type(value).__name__} has no JSON form")


def _key(key: object) -> str:
    return text if isinstance(text := plain(key), str) else dumps(text)


def _is(value: object, module: str, name: str) -> bool:
    # No value can have a type whose module was never imported.
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))
