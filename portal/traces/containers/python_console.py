"""A span as the Python SDK's `to_json` writes it, which is what its console exporter prints."""

from collections.abc import Iterator
from typing import Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from portal.traces.containers.base import Container, events_of, links_of, mapping, span_request
from portal.traces.values import first_of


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
