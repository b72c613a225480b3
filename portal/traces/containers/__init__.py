"""A container is one file with `recognises` and `read`, listed here. The first to say yes reads the file."""

from collections.abc import Callable, Iterator
from typing import IO, Protocol

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from portal.traces.containers import otlp_json, otlp_protobuf


class Container(Protocol):
    DESCRIPTION: str

    def recognises(self, head: bytes) -> bool: ...

    def read(
        self, stream: IO[bytes], head: bytes, warn: Callable[[str], None]
    ) -> Iterator[ExportTraceServiceRequest]: ...


CONTAINERS: tuple[Container, ...] = (otlp_protobuf, otlp_json)
