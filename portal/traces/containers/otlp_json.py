"""OTLP/JSON: one request, an array of them, or one on each line."""

import io
import json
import re
from collections.abc import Callable, Iterator
from itertools import chain
from typing import IO, Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from portal.traces.containers import limits
from portal.traces.errors import UnreadableTraces
from portal.traces.otlp_json import request_from_json

DESCRIPTION = "OTLP JSON (one request, an array of them, or one on each line)"

# An array is read an element at a time, so one that was cut short still gives its whole elements.
_BETWEEN_DOCUMENTS = re.compile(r"[\s,\[\]\ufeff]*")
_DECODER = json.JSONDecoder(strict=False)
_LINES_TO_DECIDE = 50


def recognises(head: bytes) -> bool:
    """The first line may be the torn one, so any file is worth a try."""
    return True


def read(stream: IO[bytes], head: bytes, warn: Callable[[str], None]) -> Iterator[ExportTraceServiceRequest]:
    with io.TextIOWrapper(stream, encoding=json.detect_encoding(head), errors="replace") as text:
        lines = _lines(text)
        opening = []
        for line in lines:
            opening.append(line)
            if _stands_alone(line, first=len(opening) == 1):
                for number, each in enumerate(chain(opening, lines), 1):
                    yield from _requests(each, number, warn)
                return
            if len(opening) == _LINES_TO_DECIDE:
                break
        document = "".join(opening) + text.read(limits.MAX_DOCUMENT_BYTES + 1)
        limits.within_limit(len(document))
        yield from _requests(document, 1, warn)


def _lines(text: IO[str]) -> Iterator[str]:
    while line := text.readline(limits.MAX_DOCUMENT_BYTES + 1):
        limits.within_limit(len(line))
        yield line


def _stands_alone(line: str, first: bool) -> bool:
    try:
        document, _ = _DECODER.raw_decode(line, _next_document(line, 0))
    except (ValueError, RecursionError):
        return False
    return _is_request(document) or (first and isinstance(document, dict))


def _requests(text: str, line: int, warn: Callable[[str], None]) -> Iterator[ExportTraceServiceRequest]:
    if (damage := text.find("\ufffd")) >= 0:
        at = line + text.count("\n", 0, damage)
        warn(f"line {at} has unreadable characters, kept as \ufffd. Save the file as UTF-8.")
    counted = end = 0
    while (start := _next_document(text, end)) < len(text):
        line += text.count("\n", counted, start)
        counted = start
        try:
            document, end = _DECODER.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            warn(_why_not_json(error, text, start, line))
            return
        if _is_request(document):
            try:
                yield request_from_json(document)
            except UnreadableTraces as error:
                warn(f"line {line} was skipped: {error.message}")
        elif document != {}:
            warn(f'line {line} was skipped: it has no "resourceSpans".')


def _why_not_json(error: Exception, text: str, start: int, line: int) -> str:
    if isinstance(error, RecursionError):
        return f"line {line} was skipped: it is nested too deeply."
    position = min(getattr(error, "pos", start), len(text.rstrip()))
    broken = line + text.count("\n", start, position)
    if "\n" in text[start:].rstrip():
        return f"line {broken} is cut short or is not JSON, so everything from line {line} on was skipped."
    return f"line {line} was skipped: it is cut short or is not JSON."


def _next_document(text: str, position: int) -> int:
    gap = _BETWEEN_DOCUMENTS.match(text, position)
    return gap.end() if gap else position


def _is_request(document: Any) -> bool:
    return isinstance(document, dict) and ("resourceSpans" in document or "resource_spans" in document)
