"""A container is one file that turns a JSON object into OTLP. The first to recognise an object reads it."""

from collections.abc import Iterator
from typing import Any, Protocol

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from portal.traces.containers import (
    any_agent,
    flat_spans,
    jaeger,
    javascript,
    langfuse,
    otlp_json,
    phoenix_api,
    phoenix_dataframe,
    python_console,
    tempo,
)


class Container(Protocol):
    NAME: str

    def recognises(self, record: dict[str, Any]) -> bool: ...

    def read(self, record: dict[str, Any]) -> Iterator[ExportTraceServiceRequest]: ...


CONTAINERS: tuple[Container, ...] = (
    tempo,
    otlp_json,
    jaeger,
    langfuse,
    phoenix_dataframe,
    phoenix_api,
    any_agent,
    python_console,
    javascript,
    flat_spans,
)
