"""Decodes OTLP export requests from protobuf or JSON, and writes them as JSON.

The JSON parser is our own. Protobuf's parser reads hex ids as base64, fails a whole request over one bad id
or half an emoji, and is several times slower.
"""

import base64
import gzip
import io
import json
import re
import zlib
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import DecodeError, Message
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1 import common_pb2
from opentelemetry.proto.resource.v1 import resource_pb2
from opentelemetry.proto.trace.v1 import trace_pb2

from portal.traces import limits
from portal.traces.limits import UnreadableTraces
from portal.traces.values import without_surrogates
from replayproof.common.text import decode_text

# Protobuf reads 100 levels, and whatever is accepted here must be readable once stored.
MAX_MESSAGE_DEPTH = 90

_HEX_ID = re.compile(r"(?:[0-9a-fA-F]{16}){1,2}")
_Convert = Callable[[Any], Any]
_REQUEST = ExportTraceServiceRequest.DESCRIPTOR

MAX_BODY_BYTES = 64 * 1024 * 1024
# A body up to this size cannot take much memory, so it is parsed without the slow count in Python.
UNCOUNTED_BYTES = 4 * 1024 * 1024


def decompress(body: bytes) -> bytes:
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(body)) as stream:
            plain = stream.read(MAX_BODY_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise UnreadableTraces(
            "undecodable",
            f"The body is not valid gzip ({error}). Compress it with gzip, or drop Content-Encoding.",
        ) from error
    if len(plain) > MAX_BODY_BYTES:
        raise UnreadableTraces(
            "too_large",
            f"The body is over {MAX_BODY_BYTES >> 20} MiB once decompressed. Send smaller batches.",
        )
    return plain


def decode_protobuf(body: bytes, most: limits.CountLimits = limits.REQUEST) -> ExportTraceServiceRequest:
    try:
        request = _parsed(body, most)
    except DecodeError as error:
        raise UnreadableTraces(
            "undecodable",
            "The data is not a whole protobuf ExportTraceServiceRequest, or is nested too deeply. "
            "Send OTLP traces, and label JSON as application/json and gzip with Content-Encoding.",
        ) from error
    limits.check_brackets(body, most)
    limits.check_request(request, most)
    return request


def _parsed(body: bytes, most: limits.CountLimits) -> ExportTraceServiceRequest:
    counted = len(body) > UNCOUNTED_BYTES
    if counted:
        limits.check_protobuf(body, most)
    try:
        return ExportTraceServiceRequest.FromString(body)
    except DecodeError:
        if not counted:
            limits.check_protobuf(body, most)
    return ExportTraceServiceRequest.FromString(with_valid_text(body))


def decode_json(body: bytes) -> ExportTraceServiceRequest:
    text = decode_text(body, "replace")
    limits.check_json(text, limits.REQUEST)
    try:
        document = json.loads(text, strict=False)
    except RecursionError as error:
        raise too_deep() from error
    except ValueError as error:
        raise UnreadableTraces(
            "undecodable", f"The body is not valid JSON ({error}). Send one OTLP/JSON export request."
        ) from error
    del text
    request = request_from_json(document)
    limits.check_request(request, limits.REQUEST)
    return request


def request_from_json(document: Any) -> ExportTraceServiceRequest:
    if not isinstance(document, dict):
        raise UnreadableTraces(
            "undecodable", 'An OTLP/JSON request is one object, such as {"resourceSpans": [...]}. Send that.'
        )
    return ExportTraceServiceRequest(**_fields(document, _REQUEST, 0))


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
    """A fast path for string attributes, which make up most of a request."""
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


def with_valid_text(body: bytes) -> bytes:
    """Replaces invalid UTF-8, so that a string cut in the middle of a character does not lose its batch."""
    request = _request_with_bytes_for_text().FromString(body)
    _mend(request, _REQUEST)
    return request.SerializeToString()


def _mend(message: Message, original: Descriptor) -> None:
    for field, value in message.ListFields():
        declared = original.fields_by_name[field.name]
        if declared.message_type:
            for child in [value] if isinstance(value, Message) else value:
                _mend(child, declared.message_type)
        elif declared.type == FieldDescriptor.TYPE_STRING and isinstance(value, bytes):
            setattr(message, field.name, value.decode(errors="replace").encode())


@cache
def _request_with_bytes_for_text() -> type[Message]:
    """A copy of the request's message class with `bytes` for each string, which parses any text."""
    pool = descriptor_pool.DescriptorPool()
    for module in (common_pb2, resource_pb2, trace_pb2, trace_service_pb2):
        file = descriptor_pb2.FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
        for outer in file.message_type:
            for message in (outer, *outer.nested_type):
                for field in message.field:
                    if field.type == field.TYPE_STRING:
                        field.type = field.TYPE_BYTES
        pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(_REQUEST.full_name))


def json_line(protobuf: bytes) -> str:
    """Writes a request as one line of OTLP/JSON, as the Collector's file exporter does."""
    document = MessageToDict(ExportTraceServiceRequest.FromString(protobuf), use_integers_for_enums=True)
    scopes = (scope for group in document["resourceSpans"] for scope in group["scopeSpans"])
    for span in (span for scope in scopes for span in scope["spans"]):
        for holder in (span, *span.get("links", ())):
            # OTLP/JSON writes ids as hex, where protobuf's JSON uses base64.
            for key in holder.keys() & {"traceId", "spanId", "parentSpanId"}:
                holder[key] = base64.b64decode(holder[key]).hex()
    return json.dumps(document, separators=(",", ":")) + "\n"
