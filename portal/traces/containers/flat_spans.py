"""A span with its ids at the top level, as a hand-written exporter saves it."""

from collections.abc import Iterator
from typing import Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from portal.traces.containers.base import events_of, first, links_of, mapping, objects, span_request
from portal.traces.otlp import request_from_json

NAME = "flat span lists"


def recognises(record: dict[str, Any]) -> bool:
    # Log records and annotations name a span too, but have no start.
    return {"trace_id", "span_id"} <= record.keys() and (
        "start_time" in record or "start_time_unix_nano" in record
    )


def read(record: dict[str, Any]) -> Iterator[ExportTraceServiceRequest]:
    if objects(record.get("attributes")):
        # A bare OTLP span, whose attributes are a list of typed pairs.
        yield request_from_json({"resourceSpans": [{"scopeSpans": [{"spans": [record]}]}]})
        return
    status, resource = record.get("status"), mapping(record.get("resource"))
    if not isinstance(status, dict):
        status = {"code": first(record, "status", "status_code"), "message": record.get("status_message")}
    yield span_request(
        trace_id=record["trace_id"],
        span_id=record["span_id"],
        parent_id=first(record, "parent_span_id", "parent_id"),
        name=record.get("name"),
        start=first(record, "start_time", "start_time_unix_nano"),
        end=first(record, "end_time", "end_time_unix_nano"),
        attributes=record.get("attributes"),
        status=first(status, "code", "status_code"),
        message=first(status, "message", "description"),
        events=events_of(first(record, "span_events", "events")),
        links=links_of(record.get("links")),
        resource=resource.get("attributes", resource),
        scope=record.get("scope"),
        dropped=first(record, "dropped_attributes_count", "dropped_attributes"),
    )
