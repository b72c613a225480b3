"""Reads OTLP files: JSON export requests, Grafana Tempo's variant of them, and binary protobuf."""

from collections.abc import Callable, Iterator
from typing import IO, Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from portal.traces import limits
from portal.traces.containers.base import Container
from portal.traces.limits import UnreadableTraces
from portal.traces.otlp import decode_protobuf, request_from_json
from portal.traces.values import first_of, objects


class OtlpJson(Container):
    name = "OTLP JSON"

    @staticmethod
    def recognises(record: dict[str, Any]) -> bool:
        return "resourceSpans" in record or "resource_spans" in record

    @staticmethod
    def read(record: dict[str, Any]) -> Iterator[ExportTraceServiceRequest]:
        yield request_from_json(record)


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


PROTOBUF_NAME = "OTLP protobuf"

# The Collector's file exporter puts each request's length before it.
_LENGTH_BYTES = 4


def is_protobuf(head: bytes) -> bool:
    # The first field's tag is also a newline, but the second field's tag never occurs in JSON.
    return (head.startswith(b"\x0a") or _has_lengths(head)) and b"\x12" in head


def read_protobuf(
    stream: IO[bytes], head: bytes, warn: Callable[[str], None]
) -> Iterator[ExportTraceServiceRequest]:
    """Reads one binary request, several joined end to end, or the Collector's file of them."""
    if not _has_lengths(head):
        data = stream.read(limits.MAX_DOCUMENT_BYTES + 1)
        limits.check_document_size(len(data))
        yield decode_protobuf(data, limits.DOCUMENT)
        return
    for number, length in enumerate(iter(lambda: stream.read(_LENGTH_BYTES), b""), 1):
        limits.check_document_size(int.from_bytes(length))
        try:
            yield decode_protobuf(stream.read(int.from_bytes(length)), limits.DOCUMENT)
        except UnreadableTraces as error:
            if error.code == "too_large":
                raise
            warn(f"request {number} was skipped: it is cut short or is not OTLP traces.")


def _has_lengths(head: bytes) -> bool:
    return head[:1] < b"\x09" and head[_LENGTH_BYTES:].startswith(b"\x0a")
