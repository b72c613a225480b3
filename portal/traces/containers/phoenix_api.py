"""A span from Phoenix's REST API or client."""

from collections.abc import Iterator
from typing import Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from portal.traces.containers.base import Container, objects
from portal.traces.containers.python_console import PythonConsoleSpan

# OpenInference sends these as one JSON text, and Phoenix parses them.
_WHOLE = ("metadata", "parameters", "json_schema", "arguments", "variables", "value", "content")
_FLATTENED_LISTS = (
    "llm.",
    "retrieval.",
    "reranker.",
    "embedding.",
    "annotations",
    "evaluations",
    "trace.",
    "session.",
)


class PhoenixApiSpan(Container):
    """A span from Phoenix's REST API or client."""

    name = "Phoenix API spans"

    @staticmethod
    def recognises(record: dict[str, Any]) -> bool:
        return PythonConsoleSpan.recognises(record) and ("span_kind" in record or "status_code" in record)

    @staticmethod
    def read(record: dict[str, Any]) -> Iterator[ExportTraceServiceRequest]:
        attributes = dict(_flattened("", record.get("attributes") or {}))
        # Phoenix moves the kind out of the attributes, and gives UNKNOWN to a span that had none.
        if record.get("span_kind") not in (None, "UNKNOWN"):
            attributes.setdefault("openinference.span.kind", record["span_kind"])
        status = {"status_code": record.get("status_code"), "description": record.get("status_message")}
        return PythonConsoleSpan.read(record | {"attributes": attributes, "status": status})


def _flattened(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, list) and objects(value) and key.startswith(_FLATTENED_LISTS):
        value = dict(enumerate(value)) if not key.endswith(_WHOLE) else value
    if isinstance(value, dict) and not key.endswith(_WHOLE):
        for name, item in value.items():
            yield from _flattened(f"{key}.{name}" if key else name, item)
    elif value is not None:
        yield key, value
