"""A binary export request, or several joined end to end."""

from collections.abc import Callable, Iterator
from typing import IO

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from portal.traces.containers import limits
from portal.traces.otlp import decode_protobuf

DESCRIPTION = "OTLP protobuf"


def recognises(head: bytes) -> bool:
    # The first field's tag is also a newline, but the second field's tag never occurs in JSON.
    return head.startswith(b"\x0a") and b"\x12" in head


def read(stream: IO[bytes], head: bytes, warn: Callable[[str], None]) -> Iterator[ExportTraceServiceRequest]:
    data = stream.read(limits.MAX_DOCUMENT_BYTES + 1)
    limits.within_limit(len(data))
    yield decode_protobuf(data)
