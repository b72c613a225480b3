"""Converts Phoenix's exports: the spans from its API, and its span dataframe."""

import math
from collections.abc import Iterator
from typing import Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from portal.traces.containers.base import Container
from portal.traces.containers.sdk_spans import PythonConsoleSpan
from portal.traces.values import objects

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


# Any date from 1973 to 2262 is at least this in nanoseconds, and less in a coarser unit.
_LEAST_NANOSECONDS = 10**17


class PhoenixDataframe(Container):
    """Phoenix's span dataframe as pandas writes it: a row, or the whole table by columns."""

    name = "Phoenix dataframes"

    @staticmethod
    def recognises(record: dict[str, Any]) -> bool:
        return "context.trace_id" in record

    @staticmethod
    def read(record: dict[str, Any]) -> Iterator[ExportTraceServiceRequest]:
        if not isinstance(labels := record["context.trace_id"], dict):
            yield from _row(record)
            return
        for label in labels:
            yield from _row(
                {"context.span_id": label} | {name: column.get(label) for name, column in record.items()}
            )


def _row(cells: dict[str, Any]) -> Iterator[ExportTraceServiceRequest]:
    row = {name: _cell(value) for name, value in cells.items()}
    span = {
        "context": {"trace_id": row["context.trace_id"], "span_id": row.get("context.span_id")},
        "attributes": {
            name.removeprefix("attributes."): value
            for name, value in row.items()
            if name.startswith("attributes.")
        },
        "start_time": _time(row.get("start_time")),
        "end_time": _time(row.get("end_time")),
    }
    return PhoenixApiSpan.read(row | span)


def _cell(value: Any) -> Any:
    """Undoes what pandas does to a column with an empty cell: NaN for it, and floats for whole numbers."""
    if isinstance(value, float):
        return None if math.isnan(value) else int(value) if value.is_integer() else value
    return value


def _time(value: Any) -> Any:
    """Converts to nanoseconds. pandas writes a date as a number, and does not say in which unit."""
    while isinstance(value, int | float) and 0 < value < _LEAST_NANOSECONDS:
        value *= 1000
    return value
