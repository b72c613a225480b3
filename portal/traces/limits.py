"""Limits on the size of trace input, and the error for input that cannot be read.

A limit on bytes is not enough, because an empty span takes two bytes to send and over a hundred to hold in
memory. So spans, events and nested values are counted too, before parsing where that is possible.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

from google.protobuf.descriptor import Descriptor
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import ScopeSpans

from replayproof.common.refusals import Refusal


class UnreadableTraces(Refusal):
    """Trace input that cannot be read, however often it is sent."""


# The most that is held in memory at once: a protobuf file, a JSON document, or one line of JSON lines.
MAX_DOCUMENT_BYTES = 256 * 1024 * 1024
# These apply to the portal's upload form, which must answer within one request.
MAX_UPLOAD_BYTES = 64 * 1024 * 1024
MAX_UNPACKED_BYTES = 256 * 1024 * 1024
MOST_UPLOADED_RUNS = 100_000
MOST_UPLOADED_RECORDS = 1_000_000
# Once past MAX_UNPACKED_BYTES, gzip may unpack to this many times its own size. Deflate can reach 1,032.
MOST_INFLATION = 200
# A file may have this many records with no span, and more for each record that holds one.
MOST_IDLE_RECORDS = 100_000
IDLE_RECORDS_A_USEFUL_ONE = 1000
# One run is limited too, because it is built in memory.
MOST_SPANS_A_RUN = 200_000
MOST_BYTES_A_RUN = 512 * 1024 * 1024


def check_document_size(size: int) -> None:
    if size > MAX_DOCUMENT_BYTES:
        raise UnreadableTraces(
            "too_large",
            f"One document or line is over {MAX_DOCUMENT_BYTES >> 20} MiB. "
            "Export it as JSON lines, with fewer spans on each line.",
        )


@dataclass(frozen=True)
class CountLimits:
    spans: int
    traces: int
    events: int
    # Protobuf messages, or JSON objects and arrays.
    parts: int
    # Each trace is stored with its own copy of the resource and scope that it came with.
    copied_bytes: int
    advice: str

    def check(self, count: int, most: int, things: str) -> None:
        if count > most:
            raise UnreadableTraces("too_large", f"There are over {most:,} {things}. {self.advice}")


REQUEST = CountLimits(200_000, 50_000, 1_100_000, 3_000_000, 2**28, "Send smaller batches.")
DOCUMENT = CountLimits(
    1_000_000,
    1_000_000,
    2_000_000,
    12_000_000,
    2**29,
    "Export it as JSON lines, with fewer spans on each line.",
)

_JSON_VALUES_A_PART = 3
# A resource's attributes are read again for each trace, so even a short one counts as this many bytes.
_LEAST_AN_ATTRIBUTE = 64
_CHUNK = 2**20
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"{[,'))
_DEEPEST = 100
# The encoding of an array item that is one double. Embeddings are sent as such items. They are not counted,
# since the limit on bytes bounds them well enough.
_A_DOUBLE = b"\x0a\x09\x21"
_A_DOUBLE_BYTES = 11
_FIXED_BYTES = {1: 8, 5: 4}


def check_request(request: ExportTraceServiceRequest, limits: CountLimits) -> None:
    groups = spans = events = copied = 0
    scopes: list[tuple[ScopeSpans, int]] = []
    for group in request.resource_spans:
        groups += len(group.scope_spans) or 1
        limits.check(groups, limits.spans, "groups of spans")
        resource_bytes = max(group.resource.ByteSize(), len(group.resource.attributes) * _LEAST_AN_ATTRIBUTE)
        for scope in group.scope_spans:
            spans += len(scope.spans)
            limits.check(spans, limits.spans, "spans")
            size = resource_bytes + len(group.schema_url) + scope.scope.ByteSize() + len(scope.schema_url)
            copied += size * len(scope.spans)
            events += sum([len(span.events) + len(span.links) for span in scope.spans])
            scopes.append((scope, size))
    limits.check(events, limits.events, "events and links")
    if spans > limits.traces:
        traces = {span.trace_id for scope, _ in scopes for span in scope.spans}
        limits.check(len(traces), limits.traces, "traces")
    if copied > limits.copied_bytes:
        copied = sum(size * _most_runs(scope) for scope, size in scopes)
        limits.check(
            copied, limits.copied_bytes, "bytes of resources and scopes, counted once for each trace"
        )


def _most_runs(scope: ScopeSpans) -> int:
    """An upper bound on a scope's runs. A span with a link may be feedback for the run that it links to."""
    return len({span.trace_id for span in scope.spans}) + sum(bool(span.links) for span in scope.spans)


def check_brackets(text: bytes, limits: CountLimits) -> None:
    """Counts brackets inside strings too, because JSON in an attribute is parsed later."""
    if len(text) > limits.parts:
        limits.check(text.count(b"{") + text.count(b"["), limits.parts, "JSON objects and arrays")


def check_json(text: str, limits: CountLimits) -> None:
    if len(text) <= limits.parts:
        return
    limits.check(text.count("{") + text.count("["), limits.parts, "JSON objects and arrays")
    most = limits.parts * _JSON_VALUES_A_PART
    if text.count(",") > most:
        limits.check(_commas_outside_strings(text), most, "JSON values")


def _commas_outside_strings(text: str) -> int:
    unescaped = text.encode(errors="replace").replace(b"\\\\", b"").replace(b'\\"', b"")
    commas = in_string = 0
    for start in range(0, len(unescaped), _CHUNK):
        pieces = unescaped[start : start + _CHUNK].translate(None, _NOT_STRUCTURE).split(b'"')
        commas += b"".join(pieces[in_string::2]).count(b",")
        in_string = (in_string + len(pieces) - 1) % 2
    return commas


def check_protobuf(body: bytes, limits: CountLimits) -> None:
    """Counts spans and messages by walking the wire format. Raises DecodeError if it is not protobuf."""
    layouts = _layouts()
    layout = layouts[ExportTraceServiceRequest.DESCRIPTOR.full_name]
    scope, array = (
        layouts[f"opentelemetry.proto.{name}"] for name in ("trace.v1.ScopeSpans", "common.v1.ArrayValue")
    )
    at, end, parts, spans = 0, len(body), 0, 0
    outer: list[tuple[dict[int, Any], int]] = []
    try:
        while parts <= limits.parts and spans <= limits.spans:
            while at == end and outer:
                layout, end = outer.pop()
            if at >= end:
                break
            if layout is array and body.startswith(_A_DOUBLE, at):
                at += _A_DOUBLE_BYTES
                continue
            tag, number = body[at], body[at + 1]
            if tag | number < 128:
                at += 2
            else:
                tag, at = _varint(body, at)
                number, at = (0, at + 1) if tag & 7 in _FIXED_BYTES else _varint(body, at)
            if tag in layout:
                parts += 1
                spans += layout is scope and tag == 0x12
                if number:
                    outer.append((layout, end))
                    layout, end = layout[tag], at + number
                    if len(outer) > _DEEPEST:
                        raise DecodeError
            elif tag & 7 == 2:
                at += number
            elif tag & 7:
                at += _FIXED_BYTES[tag & 7] - 1
    except LookupError as error:
        raise DecodeError from error
    limits.check(spans, limits.spans, "spans")
    limits.check(parts, limits.parts, "protobuf messages")
    if at != len(body) or outer:
        raise DecodeError


def _varint(body: bytes, at: int) -> tuple[int, int]:
    number = 0
    for shift in range(0, 70, 7):
        byte, at = body[at], at + 1
        number |= (byte & 127) << shift
        if byte < 128:
            return number, at
    raise DecodeError


@cache
def _layouts() -> dict[str, dict[int, Any]]:
    """For each message type, maps the tag of each nested message to that message's own layout."""
    layouts: dict[str, dict[int, Any]] = {}

    def layout_of(message: Descriptor) -> dict[int, Any]:
        if message.full_name not in layouts:
            layout = layouts[message.full_name] = {}
            for field in message.fields:
                if field.message_type:
                    layout[field.number << 3 | 2] = layout_of(field.message_type)
        return layouts[message.full_name]

    layout_of(ExportTraceServiceRequest.DESCRIPTOR)
    return layouts
