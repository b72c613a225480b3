"""Phoenix's span dataframe as pandas writes it: a row, or the whole table by columns."""

import math
from collections.abc import Iterator
from typing import Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from portal.traces.containers.base import Container
from portal.traces.containers.phoenix_api import PhoenixApiSpan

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
    """In a column with an empty cell, pandas makes that cell NaN and whole numbers floats."""
    if isinstance(value, float):
        return None if math.isnan(value) else int(value) if value.is_integer() else value
    return value


def _time(value: Any) -> Any:
    """pandas writes a date as a number in the unit it was asked for, and does not say which."""
    while isinstance(value, int | float) and 0 < value < _LEAST_NANOSECONDS:
        value *= 1000
    return value
