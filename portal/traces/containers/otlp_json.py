"""One OTLP/JSON export request."""

from collections.abc import Iterator
from typing import Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from portal.traces.otlp import request_from_json

NAME = "OTLP JSON"


def recognises(record: dict[str, Any]) -> bool:
    return "resourceSpans" in record or "resource_spans" in record


def read(record: dict[str, Any]) -> Iterator[ExportTraceServiceRequest]:
    yield request_from_json(record)
