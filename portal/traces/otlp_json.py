"""Parsed OTLP/JSON to protobuf.

The stock parser reads hex ids as base64, fails a whole request over one bad id or half an emoji,
and is several times slower.
"""

import base64
import re
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from google.protobuf.descriptor import Descriptor, FieldDescriptor
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from portal.traces.errors import UnreadableTraces
from portal.traces.values import without_surrogates

# Protobuf reads 100 levels, and whatever is accepted here must be readable once stored.
MAX_MESSAGE_DEPTH = 90

_HEX_ID = re.compile(r"(?:[0-9a-fA-F]{16}){1,2}")
_Convert = Callable[[Any], Any]


def request_from_json(document: Any) -> ExportTraceServiceRequest:
    if not isinstance(document, dict):
        raise UnreadableTraces(
            "undecodable", 'An OTLP/JSON request is one object, such as {"resourceSpans": [...]}. Send that.'
        )
    return ExportTraceServiceRequest(**_fields(document, ExportTraceServiceRequest.DESCRIPTOR, 0))


def too_deep() -> UnreadableTraces:
    return UnreadableTraces("too_deep", "The JSON is nested too deeply. Send deep attribute values as text.")


def _fields(data: dict[str, Any], message: Descriptor, depth: int) -> dict[str, Any]:
    if depth > MAX_MESSAGE_DEPTH:
        raise too_deep()
    known = _known_fields(message)
    fields = {}
    for key, value in data.items():
        if value is None or key not in known:
            continue
        name, repeated, child, convert = known[key]
        try:
            if repeated and not isinstance(value, list):
                raise TypeError
            if child is None:
                fields[name] = [convert(item) for item in value] if repeated else convert(value)
            elif name == "attributes":
                fields[name] = [_text_attribute(item) or _fields(item, child, depth + 1) for item in value]
            elif repeated:
                fields[name] = [_fields(item, child, depth + 1) for item in value]
            else:
                fields[name] = _fields(value, child, depth + 1)
        except (TypeError, ValueError, AttributeError, OverflowError) as error:
            if name != "int_value" or not isinstance(value, str | int | float):
                raise UnreadableTraces(
                    "undecodable", f'"{key}" cannot be {value!r:.40} in OTLP/JSON. Correct it and send again.'
                ) from error
            # JavaScript calls every whole number an integer, however large.
            fields["string_value"] = without_surrogates(str(value))
    return fields


def _text_attribute(pair: Any) -> dict[str, Any] | None:
    """A short cut for what makes up most of a request."""
    try:
        key, text = without_surrogates(pair["key"]), without_surrogates(pair["value"]["stringValue"])
    except (KeyError, TypeError, AttributeError):
        return None
    return {"key": key, "value": {"string_value": text}}


@cache
def _known_fields(message: Descriptor) -> dict[str, tuple[str, bool, Descriptor | None, _Convert]]:
    return {
        key: (field.name, field.is_repeated, field.message_type, _converter(field))
        for field in message.fields
        for key in (field.json_name, field.name)
    }


def _converter(field: FieldDescriptor) -> _Convert:
    if field.enum_type:
        return partial(_enum, {value.name: value.number for value in field.enum_type.values})
    if field.type == field.TYPE_BYTES:
        return _id if field.name.endswith("_id") else _base64
    converters: dict[int, _Convert] = {
        field.CPPTYPE_STRING: without_surrogates,
        field.CPPTYPE_BOOL: _boolean,
        field.CPPTYPE_DOUBLE: float,
        field.CPPTYPE_INT32: partial(_integer, range(-(2**31), 2**31)),
        field.CPPTYPE_UINT32: partial(_integer, range(2**32)),
        field.CPPTYPE_INT64: partial(_integer, range(-(2**63), 2**63)),
    }
    return converters.get(field.cpp_type, partial(_integer, range(2**64)))


def _id(value: Any) -> bytes:
    """An unreadable id becomes an empty one, so that only its span is rejected."""
    try:
        return bytes.fromhex(value) if _HEX_ID.fullmatch(value) else _base64(value)
    except (TypeError, ValueError):
        return b""


def _base64(value: str) -> bytes:
    return base64.b64decode(value + "=" * (-len(value) % 4), altchars=b"-_", validate=True)


def _enum(numbers: dict[str, int], value: Any) -> int:
    if isinstance(value, str) and not value.isdecimal():
        return numbers.get(value, 0)
    return _integer(range(-(2**31), 2**31), value)


def _boolean(value: Any) -> bool:
    if not isinstance(value, bool):
        raise TypeError
    return value


def _integer(allowed: range, value: Any) -> int:
    number = int(value)
    if number not in allowed or (isinstance(value, float) and number != value):
        raise ValueError
    return number
