"""Trace files, recognised by their content and not by their name."""

import gzip
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, cast

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from portal.traces.containers import CONTAINERS
from portal.traces.errors import UnreadableTraces

ACCEPTED = f"Accepted, also gzipped: {'; '.join(container.DESCRIPTION for container in CONTAINERS)}."

_HEAD_BYTES = 4096
_MOST_HELD_WARNINGS = 1000


def read_requests(path: Path, warn: Callable[[str], None]) -> Iterator[ExportTraceServiceRequest]:
    """Yields the requests that hold spans. What is skipped goes to `warn`, with the file's name."""
    # Until a span turns up this may be no trace file at all, and then one error says so.
    held: list[str] = []
    found = False

    def report(problem: str) -> None:
        if found or len(held) == _MOST_HELD_WARNINGS:
            warn(f"{path}: {problem}")
        else:
            held.append(problem)

    try:
        for request in _requests(path, report):
            if any(scope.spans for resource in request.resource_spans for scope in resource.scope_spans):
                found = True
                while held:
                    report(held.pop(0))
                yield request
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        if not found:
            raise UnreadableTraces(
                "undecodable", f"{path} is damaged or cut-off gzip. Copy it again."
            ) from error
        report("the gzip data is damaged or cut short, so the rest of the file was skipped.")
    except OSError as error:
        cause = "it is a folder; name the files in it" if path.is_dir() else error.strerror or error
        raise UnreadableTraces("unreadable_file", f"Cannot read {path}: {cause}. {ACCEPTED}") from error
    except UnreadableTraces as error:
        raise UnreadableTraces(error.code, f"{path}: {error.message}") from error
    if not found:
        cause = held[0] if held else "it is empty or has no spans."
        raise UnreadableTraces("not_traces", f"{path} holds no OTLP traces: {cause} {ACCEPTED}")


def _requests(path: Path, warn: Callable[[str], None]) -> Iterator[ExportTraceServiceRequest]:
    with path.open("rb") as file:
        stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
        head = stream.peek(_HEAD_BYTES)
        container = next(container for container in CONTAINERS if container.recognises(head))
        yield from container.read(cast(IO[bytes], stream), head, warn)
