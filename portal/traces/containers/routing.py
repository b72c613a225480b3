"""Gives each JSON record of a file to the container that recognises it."""

import io
import json
from collections.abc import Callable, Iterator
from typing import IO, Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from portal.traces import sizes
from portal.traces.containers import CONTAINERS, Container
from portal.traces.containers.conversion import objects
from portal.traces.containers.json_records import TOO_DEEP, JsonRecords
from portal.traces.containers.strangers import describe_record
from portal.traces.containers.transcripts import is_transcript, transcript_request
from portal.traces.errors import UnreadableTraces

# What APIs and exporters wrap their traces or spans in.
_ENVELOPES = ("data", "spans", "traces", "trace", "result")


def read_json(
    stream: IO[bytes], head: bytes, messages_key: str, warn: Callable[[str], None]
) -> Iterator[ExportTraceServiceRequest]:
    def is_message(item: dict[str, Any]) -> bool:
        if messages_key in item or _container(item):
            return False
        return "role" in item or is_transcript([item], messages_key)

    with io.TextIOWrapper(stream, encoding=json.detect_encoding(head), errors="replace") as text:
        for line, record in JsonRecords(text, is_message, warn):
            try:
                for found in _route(record, messages_key):
                    if isinstance(found, str):
                        warn(f"line {line}{found}")
                    else:
                        yield found
            except RecursionError:
                warn(f"line {line} was skipped: {TOO_DEEP}")


def _route(record: Any, messages_key: str, place: str = "") -> Iterator[ExportTraceServiceRequest | str]:
    """Yields requests, and the reasons for what it leaves out."""
    skipped = f" ({place}) was skipped:" if place else " was skipped:"
    is_object = isinstance(record, dict)
    if is_object and (container := _container(record)):
        try:
            yield from _all_or_none(container.read(record))
        except UnreadableTraces as error:
            if error.code == "too_large":
                raise
            yield f"{skipped} {TOO_DEEP if error.code == 'too_deep' else error.message}"
        except (TypeError, ValueError, LookupError, AttributeError, OverflowError):
            yield f"{skipped} it looks like {container.NAME}, but a field is missing or of the wrong type."
    elif is_transcript(record, messages_key) and not any(map(_container, objects(record))):
        try:
            yield transcript_request(record, messages_key)
        except UnreadableTraces:
            yield f"{skipped} {TOO_DEEP}"
    elif record in ({}, []):
        yield ExportTraceServiceRequest()
    elif isinstance(record, list) and all(isinstance(item, dict | list) for item in record):
        for index, item in enumerate(record):
            yield from _route(item, messages_key, f"{place}[{index}]")
    elif is_object and (key := _envelope(record)):
        yield from _route(record[key], messages_key, f"{place}.{key}")
    else:
        yield f"{skipped} {describe_record(record, messages_key)}"


def _all_or_none(requests: Iterator[ExportTraceServiceRequest]) -> list[ExportTraceServiceRequest]:
    """A container may copy what its spans share into each, so their size is not that of the record."""
    limits, held, size = sizes.DOCUMENT, [], 0
    for request in requests:
        sizes.check_request(request, limits)
        held.append(request)
        size += request.ByteSize()
        limits.check(len(held), limits.spans, "spans")
        limits.check(size, limits.copied_bytes, "bytes of spans, with what they share counted for each")
    return held or [ExportTraceServiceRequest()]


def _container(record: dict[str, Any]) -> Container | None:
    return next((each for each in CONTAINERS if each.recognises(record)), None)


def _envelope(record: dict[str, Any]) -> str | None:
    wrapped = (key for key in _ENVELOPES if isinstance(record.get(key), dict | list))
    # A list of messages under such a key is a transcript, whose other keys would be lost.
    return next((key for key in wrapped if not is_transcript(record, key)), None)
