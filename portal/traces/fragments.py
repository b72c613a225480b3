"""Splits an export request into one fragment for each run. A fragment is the unit that is stored."""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from typing import Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1 import trace_pb2

from portal.traces.dialects import reader_for
from portal.traces.span import Span, from_protobuf, original_ids, plain_attributes

_RESOURCE_SPANS = ExportTraceServiceRequest.RESOURCE_SPANS_FIELD_NUMBER
_SCOPE_SPANS = trace_pb2.ResourceSpans.SCOPE_SPANS_FIELD_NUMBER
_SPANS = trace_pb2.ScopeSpans.SPANS_FIELD_NUMBER


@dataclass(eq=False)
class _SpanGroup:
    resource_spans: trace_pb2.ResourceSpans
    scope_spans: trace_pb2.ScopeSpans

    @cached_property
    def resource(self) -> dict[str, Any]:
        return plain_attributes(self.resource_spans.resource.attributes)

    @cached_property
    def _headers(self) -> tuple[bytes, bytes]:
        outer, inner = self.resource_spans, self.scope_spans
        return (
            trace_pb2.ResourceSpans(resource=outer.resource, schema_url=outer.schema_url).SerializeToString(),
            trace_pb2.ScopeSpans(scope=inner.scope, schema_url=inner.schema_url).SerializeToString(),
        )

    def wrap(self, spans: Iterable[trace_pb2.Span]) -> bytes:
        """Serialises the spans as a request. Joining bytes avoids copying each span into a new message."""
        resource, scope = self._headers
        listed = b"".join([_field(_SPANS, span.SerializeToString()) for span in spans])
        return _field(_RESOURCE_SPANS, resource + _field(_SCOPE_SPANS, scope + listed))


def _field(number: int, message: bytes) -> bytes:
    """Protobuf's wire format for a nested message: a tag, the length as a varint, then the message."""
    header, length = [number << 3 | 2], len(message)
    while length > 0x7F:
        header.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*header, length]) + message


@dataclass(slots=True)
class Fragment:
    _spans: dict[bytes, tuple[_SpanGroup, trace_pb2.Span]] = field(default_factory=dict)

    @property
    def keys(self) -> list[bytes]:
        """A twelve-byte key for each span: its id, then a checksum of its content and resource."""
        return list(self._spans)

    def without(self, known: set[bytes]) -> "Fragment":
        return Fragment({key: entry for key, entry in self._spans.items() if key not in known})

    def to_bytes(self) -> bytes:
        groups = groupby(self._spans.values(), key=lambda entry: entry[0])
        return b"".join([group.wrap(span for _, span in entries) for group, entries in groups])

    def spans(self) -> list[Span]:
        return [from_protobuf(span, group.resource) for group, span in self._spans.values()]


@dataclass(slots=True)
class SplitRequest:
    fragments: dict[str, Fragment] = field(default_factory=dict)
    rejected: int = 0
    reasons: list[str] = field(default_factory=list)


def split_by_trace(request: ExportTraceServiceRequest) -> SplitRequest:
    batch = SplitRequest()
    for resource_spans in request.resource_spans:
        resource_checksum = zlib.crc32(resource_spans.resource.SerializeToString())
        for scope_spans in resource_spans.scope_spans:
            group = _SpanGroup(resource_spans, scope_spans)
            names = original_ids(scope_spans.scope)
            for span in scope_spans.spans:
                if reason := _why_invalid(span):
                    batch.rejected += 1
                    if reason not in batch.reasons:
                        batch.reasons.append(reason)
                    continue
                trace_id = _run_of(span)
                run_id = names.get(trace_id) or trace_id.hex()
                if run_id not in batch.fragments:
                    batch.fragments[run_id] = Fragment()
                key = span.span_id + zlib.crc32(span.SerializeToString(), resource_checksum).to_bytes(4)
                batch.fragments[run_id]._spans.setdefault(key, (group, span))
    return batch


def read_spans(data: bytes) -> list[Span]:
    """The spans of a stored fragment, or of several joined end to end."""
    spans: list[Span] = []
    for resource_spans in ExportTraceServiceRequest.FromString(data).resource_spans:
        resource = plain_attributes(resource_spans.resource.attributes)
        for scope_spans in resource_spans.scope_spans:
            spans += [from_protobuf(span, resource) for span in scope_spans.spans]
    return spans


def _why_invalid(span: trace_pb2.Span) -> str | None:
    if not _is_id(span.trace_id, 16):
        return "a trace id must be 16 bytes (32 hex digits) and not all zero"
    if not _is_id(span.span_id, 8):
        return "a span id must be 8 bytes (16 hex digits) and not all zero"
    return None


def _is_id(value: bytes, length: int) -> bool:
    return len(value) == length and any(value)


def _run_of(span: trace_pb2.Span) -> bytes:
    """The id of the trace that a span belongs to. A feedback span belongs to the trace that it links to."""
    if span.links:
        targets = {link.trace_id for link in span.links if _is_id(link.trace_id, 16)}
        if len(targets) == 1 and reader_for(from_protobuf(span, {})).only_carries_feedback():
            return targets.pop()
    return span.trace_id
