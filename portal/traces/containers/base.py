"""The base class of every container, and the function that builds an OTLP span from a record's fields."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from typing import Any, ClassVar

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from portal.traces.span import SPAN_ID_BYTES, TRACE_ID_BYTES, keep_original_id, otlp_id
from portal.traces.values import as_name, as_tokens, first_of, mapping, objects, without_surrogates

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_DIGITS = re.compile(r"[0-9]{1,20}")
_STATUSES = {
    **dict.fromkeys(("1", "ok"), Status.STATUS_CODE_OK),
    **dict.fromkeys(("2", "error"), Status.STATUS_CODE_ERROR),
}


class Container(ABC):
    name: ClassVar[str]

    @staticmethod
    @abstractmethod
    def recognises(record: dict[str, Any]) -> bool: ...

    @staticmethod
    @abstractmethod
    def read(record: dict[str, Any]) -> Iterator[ExportTraceServiceRequest]:
        """Converts a recognised record. One with a missing or mistyped field may raise, and is skipped."""


def span_request(
    *,
    trace_id: Any,
    span_id: Any,
    parent_id: Any,
    name: Any,
    start: Any,
    end: Any,
    attributes: Any,
    status: Any = None,
    message: Any = None,
    events: Iterable[tuple[Any, Any, Any]] = (),
    links: Iterable[tuple[Any, Any]] = (),
    resource: Any = None,
    scope: Any = None,
    dropped: Any = None,
) -> ExportTraceServiceRequest:
    """Leaves an unreadable field unset. An event is (name, time, attributes), and a link is (trace, span)."""
    request = ExportTraceServiceRequest()
    group = request.resource_spans.add(resource={"attributes": attribute_pairs(resource)}).scope_spans.add()
    group.scope.name = _text(mapping(scope).get("name"))
    group.scope.version = _text(mapping(scope).get("version"))
    keep_original_id(group.scope, trace_id)
    # Exports write 2, "ERROR", "StatusCode.ERROR" or "STATUS_CODE_ERROR".
    word = re.split(r"[._]", _text(as_tokens(status) or status).lower())[-1]
    group.spans.add(
        trace_id=otlp_id(trace_id, TRACE_ID_BYTES),
        span_id=otlp_id(span_id, SPAN_ID_BYTES),
        parent_span_id=otlp_id(parent_id, SPAN_ID_BYTES),
        name=_text(name),
        start_time_unix_nano=nanoseconds(start),
        end_time_unix_nano=nanoseconds(end),
        attributes=attribute_pairs(attributes),
        dropped_attributes_count=min(as_tokens(dropped) or 0, 2**32 - 1),
        status=Status(code=_STATUSES.get(word, Status.STATUS_CODE_UNSET), message=_text(message)),
        events=[
            Span.Event(
                name=_text(title), time_unix_nano=nanoseconds(time), attributes=attribute_pairs(fields)
            )
            for title, time, fields in events
        ],
        links=[
            Span.Link(trace_id=otlp_id(trace, TRACE_ID_BYTES), span_id=otlp_id(span, SPAN_ID_BYTES))
            for trace, span in links
        ],
    )
    return request


def events_of(events: Any) -> list[tuple[Any, Any, Any]]:
    return [
        (first_of(event, "name", "event_name"), first_of(event, "timestamp", "time"), event.get("attributes"))
        for event in objects(events)
    ]


def links_of(links: Any) -> list[tuple[Any, Any]]:
    contexts = (mapping(link.get("context", link)) for link in objects(links))
    return [(first_of(each, "trace_id", "traceId"), first_of(each, "span_id", "spanId")) for each in contexts]


def nanoseconds(time: Any) -> int:
    """Reads nanoseconds, `[seconds, nanoseconds]` or ISO 8601 (UTC by default). Anything else gives 0."""
    match time:
        case int() | float():
            return int(time) if 0 < time < 2**63 else 0
        case [seconds, rest]:
            return nanoseconds(nanoseconds(seconds) * 10**9 + nanoseconds(rest))
        case str() if _DIGITS.fullmatch(time):
            return nanoseconds(int(time))
        case str():
            try:
                moment = datetime.fromisoformat(time)
            except ValueError:
                return 0
            since = moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH
            return nanoseconds(since // timedelta(microseconds=1) * 1000)
    return 0


def _text(value: Any) -> str:
    return without_surrogates(value if isinstance(value, str) else as_name(value) or "")


def attribute_pairs(attributes: Any) -> list[Any]:
    if isinstance(attributes, str):
        attributes = json.loads(attributes or "{}")
    return [
        {"key": without_surrogates(key), "value": _value(value)}
        for key, value in (attributes or {}).items()
        if value is not None
    ]


def _value(value: Any) -> dict[str, Any]:
    match value:
        case str():
            return {"string_value": without_surrogates(value)}
        case bool():
            return {"bool_value": value}
        case int() if abs(value) < 2**63:
            return {"int_value": value}
        case float():
            return {"double_value": value}
        case list() if all(isinstance(item, str | int | float) for item in value):
            return {"array_value": {"values": [_value(item) for item in value]}}
    # A structure is sent as JSON text, as the SDKs send it. Protobuf's limit on depth then does not apply.
    return _value(json.dumps(value, ensure_ascii=False))
