"""A binary export request, several joined end to end, or the Collector's file of them."""

from collections.abc import Callable, Iterator
from typing import IO

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from portal.traces import limits
from portal.traces.limits import UnreadableTraces
from portal.traces.otlp import decode_protobuf

NAME = "OTLP protobuf"

# The Collector's file exporter puts each request's length before it.
_LENGTH_BYTES = 4


def recognises(head: bytes) -> bool:
    # The first field's tag is also a newline, but the second field's tag never occurs in JSON.
    return (head.startswith(b"\x0a") or _has_lengths(head)) and b"\x12" in head


def read(stream: IO[bytes], head: bytes, warn: Callable[[str], None]) -> Iterator[ExportTraceServiceRequest]:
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
