"""A JavaScript SDK `ReadableSpan`, saved as JSON."""

from collections.abc import Iterator
from typing import Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from portal.traces.containers.base import Container, events_of, links_of, mapping, span_request
from portal.traces.values import first_of


class JavaScriptSpan(Container):
    """A JavaScript SDK `ReadableSpan`, saved as JSON."""

    name = "JavaScript SDK spans"

    @staticmethod
    def recognises(record: dict[str, Any]) -> bool:
        return "traceId" in _context(record)

    @staticmethod
    def read(record: dict[str, Any]) -> Iterator[ExportTraceServiceRequest]:
        status, resource = mapping(record.get("status")), mapping(record.get("resource"))
        parent = mapping(record.get("parentSpanContext"))
        yield span_request(
            trace_id=_context(record)["traceId"],
            span_id=_context(record).get("spanId"),
            parent_id=parent.get("spanId") or first_of(record, "parentSpanId", "parentId"),
            name=record.get("name"),
            start=record.get("startTime"),
            end=record.get("endTime"),
            attributes=record.get("attributes"),
            status=status.get("code"),
            message=status.get("message"),
            events=events_of(record.get("events")),
            links=links_of(record.get("links")),
            resource=first_of(resource, "attributes", "_attributes")
            or dict(resource.get("_rawAttributes") or ()),
            scope=first_of(record, "instrumentationScope", "instrumentationLibrary"),
            dropped=first_of(record, "droppedAttributesCount", "_droppedAttributesCount"),
        )


def _context(record: dict[str, Any]) -> dict[str, Any]:
    # JSON.stringify of a live span writes its private fields.
    return mapping(first_of(record, "spanContext", "_spanContext"))
