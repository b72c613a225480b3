"""A span with its ids at the top level, as a hand-written exporter saves it."""

from collections.abc import Iterator
from typing import Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from portal.traces.containers.base import Container, events_of, links_of, mapping, objects, span_request
from portal.traces.otlp import request_from_json
from portal.traces.values import first_of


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
