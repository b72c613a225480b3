"""Grafana Tempo's export: OTLP/JSON under the names that it had before version 1."""

from collections.abc import Iterator
from typing import Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from portal.traces.containers.base import Container, objects
from portal.traces.otlp import request_from_json
from portal.traces.values import first_of


class TempoExport(Container):
    """Grafana Tempo's export: OTLP/JSON under the names that it had before version 1."""

    name = "Tempo"

    @staticmethod
    def recognises(record: dict[str, Any]) -> bool:
        return any(
            "instrumentationLibrarySpans" in batch or ("batches" in record and "scopeSpans" in batch)
            for batch in _batches(record)
        )

    @staticmethod
    def read(record: dict[str, Any]) -> Iterator[ExportTraceServiceRequest]:
        yield request_from_json({"resourceSpans": [_renamed(batch) for batch in _batches(record)]})


def _batches(record: dict[str, Any]) -> list[dict[str, Any]]:
    return objects(first_of(record, "batches", "resourceSpans"))


def _renamed(batch: dict[str, Any]) -> dict[str, Any]:
    groups = objects(batch.get("scopeSpans") or batch.get("instrumentationLibrarySpans"))
    return batch | {
        "scopeSpans": [{"scope": group.get("instrumentationLibrary")} | group for group in groups]
    }
