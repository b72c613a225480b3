"""Reads and writes server-sent events, in which every API but Bedrock's streams an answer."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from replays.engine.trial_server.http import ServiceResponse

CONTENT_TYPE = "text/event-stream"

_EVENT_END = re.compile(rb"\r?\n\r?\n")


def split_events(chunks: Iterable[bytes]) -> Iterator[bytes]:
    waiting = bytearray()
    for chunk in chunks:
        searched = max(len(waiting) - 3, 0)
        waiting += chunk
        while end := _EVENT_END.search(waiting, searched):
            event, searched = bytes(waiting[: end.end()]), 0
            del waiting[: len(event)]
            yield event
    if waiting:
        yield bytes(waiting)


def data_of(event: bytes) -> bytes:
    return b"\n".join(line[5:].strip() for line in event.splitlines() if line.startswith(b"data:"))


def data_stream(lines: Iterable[str]) -> ServiceResponse:
    return _response(f"data: {line}\n\n" for line in lines)


def typed_stream(events: Iterable[dict[str, Any]]) -> ServiceResponse:
    """Names each event after its `type`."""
    return _response(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)


def _response(events: Iterable[str]) -> ServiceResponse:
    return ServiceResponse("".join(events).encode(), 200, {"Content-Type": CONTENT_TYPE})
