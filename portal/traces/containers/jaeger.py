"""Converts a trace from Jaeger's query API or its download button."""

from collections.abc import Iterator
from typing import Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from portal.traces.containers.base import Container, span_request
from portal.traces.values import first_of, mapping, objects


class JaegerExport(Container):
    name = "Jaeger"

    @staticmethod
    def recognises(record: dict[str, Any]) -> bool:
        return any("operationName" in span for span in objects(record.get("spans")))

    @staticmethod
    def read(record: dict[str, Any]) -> Iterator[ExportTraceServiceRequest]:
        for span in objects(record["spans"]):
            process = mapping(
                span.get("process") or mapping(record.get("processes")).get(span.get("processID", ""))
            )
            tags, trace_id = _tags(span.get("tags")), _padded(span.get("traceID"), 32)
            references = [
                (_padded(each.get("traceID"), 32) or trace_id, _padded(each.get("spanID"), 16))
                for each in sorted(
                    objects(span.get("references")), key=lambda each: each.get("refType") != "CHILD_OF"
                )
            ]
            parent = next((target for trace, target in references if trace == trace_id), None)
            start, duration = span.get("startTime"), span.get("duration")
            logs = [(log.get("timestamp"), _tags(log.get("fields"))) for log in objects(span.get("logs"))]
            yield span_request(
                trace_id=trace_id,
                span_id=_padded(span.get("spanID"), 16),
                parent_id=parent or _padded(span.get("parentSpanID"), 16),
                name=span.get("operationName"),
                start=start and int(start) * 1000,
                end=(int(start) + int(duration)) * 1000 if start and duration is not None else None,
                attributes=tags,
                status="error" if tags.get("error") in (True, "true") else tags.get("otel.status_code"),
                message=tags.get("otel.status_description"),
                events=[(fields.get("event"), time and int(time) * 1000, fields) for time, fields in logs],
                links=[reference for reference in references if reference != (trace_id, parent)],
                resource={"service.name": process.get("serviceName")} | _tags(process.get("tags")),
                scope={
                    key: first_of(tags, f"otel.scope.{key}", f"otel.library.{key}")
                    for key in ("name", "version")
                },
                dropped=tags.get("otel.dropped_attributes_count"),
            )


def _tags(tags: Any) -> dict[str, Any]:
    return {tag["key"]: tag.get("value") for tag in objects(tags)}


def _padded(value: Any, digits: int) -> Any:
    """Jaeger leaves out an id's leading zeros."""
    return value.zfill(digits) if value and isinstance(value, str) else value
