"""A span of an any-agent trace: the Python SDK's fields, with whole numbers for ids."""

from collections.abc import Iterator
from typing import Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from portal.traces.containers.base import Container, mapping
from portal.traces.containers.python_console import PythonConsoleSpan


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
