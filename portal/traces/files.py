"""Trace files, recognised by their content and not by their name."""

import gzip
import io
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from portal.traces.containers import CONTAINERS, limits, otlp_protobuf
from portal.traces.containers.json_records import TOO_DEEP
from portal.traces.containers.routing import read_json
from portal.traces.containers.strangers import describe_binary, describe_text
from portal.traces.errors import UnreadableTraces
from portal.traces.sources import Source, cannot_read, sources_at
from portal.traces.values import safe_text

FORMATS = [otlp_protobuf.NAME, *(each.NAME for each in CONTAINERS), "OpenAI or Anthropic chat transcripts"]
ACCEPTED = f"Accepted, also as JSON lines or gzipped: {', '.join(FORMATS)}."
MOST_WARNINGS_A_FILE = 100

_HEAD_BYTES = 4096
_BAD_GZIP = "the gzip data is damaged or cut short, so the rest of the file was skipped."


def read_requests(
    path: Path, warn: Callable[[str], None], messages_key: str = "messages"
) -> Iterator[ExportTraceServiceRequest]:
    for source in sources_at([path]):
        yield from read_source(source, warn, messages_key)


def read_source(
    source: Source,
    warn: Callable[[str], None],
    messages_key: str,
    advance: Callable[[int], None] = lambda size: None,
    unpacked: Callable[[int], None] = lambda size: None,
    passed_over: Callable[[], None] = lambda: None,
) -> Iterator[ExportTraceServiceRequest]:
    """Yields the requests that hold spans. What is skipped goes to `warn`, with the file's name."""
    # Until a span turns up this may be no trace file at all, and then one error says so.
    problems = _Problems()
    found = idle = size = unpacked_size = 0

    def pass_over(problem: str | None = None) -> None:
        nonlocal idle
        idle += 1
        passed_over()
        if problem:
            problems.add(problem)
        if idle > limits.MOST_IDLE_RECORDS + found * limits.IDLE_RECORDS_A_USEFUL_ONE:
            message = f"Over {limits.MOST_IDLE_RECORDS:,} records hold no span. Keep only those that do."
            raise UnreadableTraces("too_large" if found else "not_traces", message)

    def note_read(more: int) -> None:
        nonlocal size
        size += more
        advance(more)

    def note_unpacked(more: int) -> None:
        nonlocal unpacked_size
        unpacked_size += more
        unpacked(more)
        if unpacked_size > max(limits.MAX_UNPACKED_BYTES, size * limits.MOST_INFLATION):
            message = f"It unpacks to over {limits.MOST_INFLATION} times its size. If it is sound, unpack it."
            raise UnreadableTraces("too_large", message)

    try:
        with source.open() as file:
            stream = _buffered(file.read, note_read)
            if stream.peek(2).startswith(b"\x1f\x8b"):
                stream = _buffered(_unzipping(stream, problems), note_unpacked)
            head = stream.peek(_HEAD_BYTES)[:_HEAD_BYTES]
            for request in _requests(stream, head, messages_key, pass_over):
                if any(scope.spans for resource in request.resource_spans for scope in resource.scope_spans):
                    found += 1
                    yield request
                else:
                    pass_over()
    except OSError as error:
        raise cannot_read(source.name, error) from error
    except UnreadableTraces as error:
        raise UnreadableTraces(error.code, f"{source.name}: {error.message}") from error
    if not found:
        raise _refusal(source.name, head, problems)
    for problem in problems.listed:
        warn(f"{source.name}: {problem}")
    if problems.more:
        warn(f"{source.name}: {problems.more:,} more problem(s) are not listed.")


class _Problems:
    def __init__(self) -> None:
        self.listed: list[str] = []
        self.more = 0

    def add(self, problem: str) -> None:
        if len(self.listed) < MOST_WARNINGS_A_FILE:
            self.listed.append(safe_text(problem))
        else:
            self.more += 1


def _requests(
    stream: io.BufferedReader, head: bytes, messages_key: str, warn: Callable[[str], None]
) -> Iterator[ExportTraceServiceRequest]:
    if otlp_protobuf.recognises(head):
        yield from otlp_protobuf.read(stream, head, warn)
    elif not describe_binary(head):
        # The first line may be torn or a log message, so any other file is worth a try.
        yield from read_json(stream, head, messages_key, warn)


def _refusal(name: str, head: bytes, problems: _Problems) -> UnreadableTraces:
    if _BAD_GZIP in problems.listed:
        return UnreadableTraces("undecodable", f"{name} is damaged or cut-off gzip. Copy it again.")
    first = problems.listed[0] if problems.listed else "it is empty or has no spans."
    if first.endswith(TOO_DEEP):
        return UnreadableTraces("too_deep", f"{name}: {first} Save deep values as text.")
    seems = None if otlp_protobuf.recognises(head) else describe_binary(head) or describe_text(head)
    return UnreadableTraces("not_traces", f"{name} holds no traces: {seems or first} {ACCEPTED}")


def _unzipping(packed: io.BufferedReader, problems: _Problems) -> Callable[[int], bytes]:
    """Damage reads as the end of the file, so that what came before it is kept."""
    stream = gzip.GzipFile(fileobj=packed)

    def read(size: int) -> bytes:
        try:
            return b"" if stream.closed else stream.read1(size)
        except (EOFError, zlib.error, gzip.BadGzipFile):
            problems.add(_BAD_GZIP)
            stream.close()
            return b""

    return read


def _buffered(read: Callable[[int], bytes], advance: Callable[[int], None]) -> io.BufferedReader:
    class Raw(io.RawIOBase):
        def readable(self) -> bool:
            return True

        def readinto(self, buffer: Any) -> int:
            data = read(len(buffer))
            buffer[: len(data)] = data
            advance(len(data))
            return len(data)

    return io.BufferedReader(Raw(), 2**16)
