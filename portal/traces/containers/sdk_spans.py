"""Converts single spans that were saved as JSON from OpenTelemetry's Python or JavaScript SDK."""

from collections.abc import Iterator
from typing import Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from portal.traces.containers.base import Container, events_of, links_of, span_request
from portal.traces.otlp import request_from_json
from portal.traces.values import first_of, mapping, objects


class PythonConsoleSpan(Container):
    """A span as the Python SDK's `to_json` writes it, which is what its console exporter prints."""

    name = "Python console exporter"

    @staticmethod
    def recognises(record: dict[str, Any]) -> bool:
        return {"trace_id", "span_id"} <= mapping(record.get("context")).keys()

    @staticmethod
    def read(record: dict[str, Any]) -> Iterator[ExportTraceServiceRequest]:
        status, resource = mapping(record.get("status")), mapping(record.get("resource"))
        yield span_request(
            trace_id=record["context"]["trace_id"],
            span_id=record["context"]["span_id"],
            parent_id=record.get("parent_id"),
            name=record.get("name"),
            start=record.get("start_time"),
            end=record.get("end_time"),
            attributes=record.get("attributes"),
            status=status.get("status_code"),
            message=status.get("description"),
            events=events_of(record.get("events")),
            links=links_of(record.get("links")),
            # Early releases wrote the resource's attributes directly.
            resource=resource.get("attributes", resource),
            dropped=first_of(record, "dropped_attributes", "dropped_attributes_count"),
        )


class AnyAgentSpan(Container):
    """A span of an any-agent trace: the Python SDK's fields, with whole numbers for ids."""

    name = "any-agent"

    @staticmethod
    def recognises(record: dict[str, Any]) -> bool:
        return PythonConsoleSpan.recognises(record) and "parent" in record

    @staticmethod
    def read(record: dict[str, Any]) -> Iterator[ExportTraceServiceRequest]:
        context = {key: _number(record["context"][key]) for key in ("trace_id", "span_id")}
        parent_id = _number(mapping(record["parent"]).get("span_id"))
        return PythonConsoleSpan.read(record | {"context": context, "parent_id": parent_id})


def _number(value: Any) -> Any:
    """Tools that cannot hold 128 bits keep such a number as text."""
    return int(value) if isinstance(value, str) and value.isdecimal() else value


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


class FlatSpan(Container):
    """A span with its ids at the top level, as a hand-written exporter saves it."""

    name = "flat span lists"

    @staticmethod
    def recognises(record: dict[str, Any]) -> bool:
        # Log records and annotations name a span too, but have no start.
        return {"trace_id", "span_id"} <= record.keys() and (
            "start_time" in record or "start_time_unix_nano" in record
        )

    @staticmethod
    def read(record: dict[str, Any]) -> Iterator[ExportTraceServiceRequest]:
        if objects(record.get("attributes")):
            # A bare OTLP span, whose attributes are a list of typed pairs.
            yield request_from_json({"resourceSpans": [{"scopeSpans": [{"spans": [record]}]}]})
            return
        status, resource = record.get("status"), mapping(record.get("resource"))
        if not isinstance(status, dict):
            status = {
                "code": first_of(record, "status", "status_code"),
                "message": record.get("status_message"),
            }
        yield span_request(
            trace_id=record["trace_id"],
            span_id=record["span_id"],
            parent_id=first_of(record, "parent_span_id", "parent_id"),
            name=record.get("name"),
            start=first_of(record, "start_time", "start_time_unix_nano"),
            end=first_of(record, "end_time", "end_time_unix_nano"),
            attributes=record.get("attributes"),
            status=first_of(status, "code", "status_code"),
            message=first_of(status, "message", "description"),
            events=events_of(first_of(record, "span_events", "events")),
            links=links_of(record.get("links")),
            resource=resource.get("attributes", resource),
            scope=record.get("scope"),
            dropped=first_of(record, "dropped_attributes_count", "dropped_attributes"),
        )
