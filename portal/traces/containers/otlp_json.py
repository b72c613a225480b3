"""One OTLP/JSON export request."""

from collections.abc import Iterator
from typing import Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from portal.traces.containers.base import Container
from portal.traces.otlp import request_from_json


class OtlpJson(Container):
    """One OTLP/JSON export request."""

    name = "OTLP JSON"

    @staticmethod
    def recognises(record: dict[str, Any]) -> bool:
        return "resourceSpans" in record or "resource_spans" in record

    @staticmethod
    def read(record: dict[str, Any]) -> Iterator[ExportTraceServiceRequest]:
        yield request_from_json(record)
