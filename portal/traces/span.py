"""A span as plain Python values, and the conversion of other tools' ids to OTLP ids."""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from opentelemetry.proto.common.v1.common_pb2 import AnyValue, InstrumentationScope, KeyValue
from opentelemetry.proto.trace.v1 import trace_pb2

NO_REASON = "No reason was recorded."
# JSON readers that use floats lose digits above this.
_LARGEST_EXACT_INTEGER = 2**53


@dataclass(slots=True)
class Event:
    name: str
    attributes: dict[str, Any]


@dataclass(slots=True)
class Span:
    span_id: str
    parent_span_id: str | None
    name: str
    # Unix nanoseconds; 0 when not recorded.
    start: int
    end: int
    attributes: dict[str, Any]
    resource: dict[str, Any]
    events: list[Event]
    has_links: bool
    status_code: int
    status_message: str
    # Dropped events count too, since some dialects keep their messages there.
    dropped_attributes: int
    flags: int = 0

    @property
    def parent_is_remote(self) -> bool:
        return bool(self.flags & trace_pb2.SPAN_FLAGS_CONTEXT_IS_REMOTE_MASK)

    @property
    def duration_ms(self) -> float | None:
        return (self.end - self.start) / 1e6 if 0 < self.start <= self.end else None

    @property
    def has_error_status(self) -> bool:
        return self.status_code == trace_pb2.Status.STATUS_CODE_ERROR

    def error(self) -> str | None:
        """The error's text, or None. An exception on a span whose status is OK was handled, so it is none."""
        if self.status_code == trace_pb2.Status.STATUS_CODE_OK:
            return None
        raised = [event.attributes for event in self.events if event.name == "exception"]
        error_type = self.attributes.get("error.type")
        if not self.has_error_status and not raised and not error_type:
            return None
        last = raised[-1] if raised else {}
        reasons = (self.status_message, last.get("exception.message"), last.get("exception.type"), error_type)
        return next((text for text in reasons if text and isinstance(text, str)), NO_REASON)


def from_protobuf(span: trace_pb2.Span, resource: dict[str, Any]) -> Span:
    parent, status, events = span.parent_span_id, span.status, span.events
    return Span(
        span.span_id.hex(),
        parent.hex() if len(parent) == 8 and any(parent) else None,
        span.name,
        span.start_time_unix_nano,
        span.end_time_unix_nano,
        plain_attributes(span.attributes),
        resource,
        [Event(event.name, plain_attributes(event.attributes)) for event in events] if events else [],
        bool(span.links),
        status.code,
        status.message,
        span.dropped_attributes_count + span.dropped_events_count,
        span.flags,
    )


def plain_attributes(pairs: Iterable[KeyValue]) -> dict[str, Any]:
    return {pair.key: pair.value.string_value or _plain(pair.value) for pair in pairs}


def _plain(value: AnyValue) -> Any:
    match value.WhichOneof("value"):
        case "int_value":
            number = value.int_value
            return number if abs(number) <= _LARGEST_EXACT_INTEGER else str(number)
        case "string_value" | "bool_value" | "double_value" as kind:
            return getattr(value, kind)
        case "array_value":
            return [_plain(item) for item in value.array_value.values]
        case "kvlist_value":
            return plain_attributes(value.kvlist_value.values)
        case "bytes_value":
            return f"[{len(value.bytes_value)} bytes]"
    return None


TRACE_ID_BYTES = 16
SPAN_ID_BYTES = 8
MAX_RUN_ID = 200
# A trace id that is not hex is hashed, and this attribute keeps its text to serve as the run id. It is set on
# the scope, which is stored with the spans but is not part of a run's attributes.
ORIGINAL_TRACE_ID = "replayproof.trace_id"

_HEX = re.compile(r"(?:0x)?([0-9a-fA-F]+)")


def otlp_id(value: object, size: int) -> bytes:
    """Hashes an id that is not hex of this size. An invalid id is empty, so only its span is rejected."""
    if type(value) is int:
        return value.to_bytes(size) if 0 <= value < 256**size else _hashed(str(value), size)
    if not isinstance(value, str) or not value:
        return b""
    digits = _HEX.fullmatch(value)
    return bytes.fromhex(digits[1]) if digits and len(digits[1]) == 2 * size else _hashed(value, size)


def keep_original_id(scope: InstrumentationScope, trace_id: object) -> None:
    if isinstance(trace_id, str) and _can_name_a_run(trace_id):
        scope.attributes.add(key=ORIGINAL_TRACE_ID).value.string_value = trace_id


def original_ids(scope: InstrumentationScope) -> dict[bytes, str]:
    """Maps hashed trace ids to their text. The hash is made again, so a sender cannot misname a trace."""
    names = (pair.value.string_value for pair in scope.attributes if pair.key == ORIGINAL_TRACE_ID)
    return {_hashed(name, TRACE_ID_BYTES): name for name in names if _can_name_a_run(name)}


def _can_name_a_run(text: str) -> bool:
    # A run id must fit in one segment of a URL path.
    fits = len(text) <= MAX_RUN_ID and text.isprintable() and "/" not in text and bool(text.strip(". "))
    return fits and otlp_id(text, TRACE_ID_BYTES) == _hashed(text, TRACE_ID_BYTES)


def _hashed(text: str, size: int) -> bytes:
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=size).digest()
