"""A span of an any-agent trace: the Python SDK's fields, with whole numbers for ids."""

from collections.abc import Iterator
from typing import Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from portal.traces.containers import python_console
from portal.traces.containers.conversion import mapping

NAME = "any-agent"


def recognises(record: dict[str, Any]) -> bool:
    return python_console.recognises(record) and "parent" in record


def read(record: dict[str, Any]) -> Iterator[ExportTraceServiceRequest]:
    return python_console.read(record | {"parent_id": mapping(record["parent"]).get("span_id")})
