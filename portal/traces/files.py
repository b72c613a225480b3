"""Reads trace files into OTLP export requests.

A file is recognised by its content, never by its name. It may be gzipped, and it holds protobuf or JSON. JSON
is read as a stream of records, and each record goes to the first container that recognises it. A damaged
record is skipped with a warning. A file with no span at all is refused, with a guess at what it is.
"""

import gzip
import io
import json
import re
import shlex
import sys
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from portal.traces import limits
from portal.traces.containers import CONTAINERS, otlp
from portal.traces.containers.base import Container
from portal.traces.containers.transcripts import is_transcript, transcript_request
from portal.traces.limits import UnreadableTraces
from portal.traces.values import objects, safe_text
from replayproof.common.text import counted, decode_text, text_encoding

CHUNK = 2**18
TOO_DEEP = "it is nested too deeply."

# Characters kept around the position. This is more than any indentation, and any token but a string.
_MARGIN = 1024
# A record that never closes is parsed as far as the damage, and then so is each line that opens a value
# inside it. This limits how many times over the file may be parsed in that way.
_MOST_REREAD = 4
# A JSON error counts the lines before it. Counting this many characters costs as much as parsing one.
_COUNTED_A_PARSED = 128
_DECODER = json.JSONDecoder(strict=False)
_GAP = re.compile(r"[\s,\]\ufeff]*")
_ARRAY_OF_RECORDS = re.compile(r"\[\s*(?=(\[\s*)?\{)")
_INDENT = re.compile(r"\n([ \t]*)\Z")


# What APIs and exporters wrap their traces or spans in.
_ENVELOPES = ("data", "spans", "traces", "trace", "result")


FORMATS = [otlp.PROTOBUF_NAME, *(each.name for each in CONTAINERS), "OpenAI or Anthropic chat transcripts"]
ACCEPTED = f"Accepted, also as JSON lines or gzipped: {', '.join(FORMATS)}."
MOST_WARNINGS_A_FILE = 100

_HEAD_BYTES = 4096
_BAD_GZIP = "the gzip data is damaged or cut short, so the rest of the file was skipped."


@dataclass(frozen=True)
class TraceSource:
    name: str
    open: Callable[[], AbstractContextManager[IO[bytes]]]
    size: int | None = None
    # True for a file that was found in a folder. It may not be a trace file, so it is skipped if unreadable.
    in_folder: bool = False


def sources_at(paths: Sequence[Path]) -> Iterator[TraceSource]:
    for path in paths:
        try:
            if str(path) == "-":
                yield TraceSource("standard input", lambda: nullcontext(sys.stdin.buffer))
            elif path.is_dir():
                yield from _folder(path)
            else:
                yield _file(path)
        except OSError as error:
            raise cannot_read(str(path), error) from error


def cannot_read(name: str, error: OSError) -> UnreadableTraces:
    return UnreadableTraces(
        "unreadable_file",
        f"Cannot read {name}: {error.strerror or error}. Check the path and its permissions.",
    )


def _folder(folder: Path) -> list[TraceSource]:
    visible = (
        path
        for path in folder.rglob("*")
        if not any(part[0] == "." for part in path.relative_to(folder).parts) and not _is_imported_scene(path)
    )
    if files := [_file(path, in_folder=True) for path in sorted(visible) if path.is_file()]:
        return files
    raise UnreadableTraces("not_traces", f"The folder {folder} has no files. Give one that holds traces.")


def _is_imported_scene(path: Path) -> bool:
    """Whether `import` wrote this file. Scenes hold messages too, and would be read as new transcripts."""
    in_scenes = any(
        parent.name == "scenes" and (parent / "from-traces").is_dir() for parent in path.absolute().parents
    )
    return in_scenes or path.name == "replayproof.yaml"


def _file(path: Path, in_folder: bool = False) -> TraceSource:
    # A pipe has a size of zero.
    return TraceSource(str(path), lambda: path.open("rb"), path.stat().st_size or None, in_folder)


def read_requests(
    path: Path, warn: Callable[[str], None], messages_key: str = "messages"
) -> Iterator[ExportTraceServiceRequest]:
    for source in sources_at([path]):
        yield from read_source(source, warn, messages_key)


def read_source(
    source: TraceSource,
    warn: Callable[[str], None],
    messages_key: str,
    advance: Callable[[int], None] = lambda size: None,
    unpacked: Callable[[int], None] = lambda size: None,
    passed_over: Callable[[], None] = lambda: None,
) -> Iterator[ExportTraceServiceRequest]:
    """Yields the requests that hold spans, and tells `warn` of whatever is skipped.

    `advance` is told the bytes read, `unpacked` the bytes that gzip gave, and `passed_over` of each record
    with no span.
    """
    # Warnings are held back until the end. If no span turns up, one error replaces them all.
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
                stream = _buffered(_gzip_reader(stream, problems), note_unpacked)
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
        warn(f"{source.name}: and {counted(problems.more, 'more problem')}.")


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
    if otlp.is_protobuf(head):
        yield from otlp.read_protobuf(stream, head, warn)
    elif not _describe_binary(head):
        # The first line may be torn or a log message, so any other file is worth a try.
        yield from read_json(stream, head, messages_key, warn)


def _refusal(name: str, head: bytes, problems: _Problems) -> UnreadableTraces:
    if _BAD_GZIP in problems.listed:
        return UnreadableTraces("undecodable", f"{name} is damaged or cut-off gzip. Copy it again.")
    first = problems.listed[0] if problems.listed else "it is empty or has no spans."
    if first.endswith(TOO_DEEP):
        return UnreadableTraces("too_deep", f"{name}: {first} Save deep values as text.")
    seems = None if otlp.is_protobuf(head) else _describe_binary(head) or _describe_text(head)
    return UnreadableTraces("not_traces", f"{name} holds no traces: {seems or first} {ACCEPTED}")


def _gzip_reader(packed: io.BufferedReader, problems: _Problems) -> Callable[[int], bytes]:
    """Returns a read function for gzip data. Damage reads as the end, so what came before it is kept."""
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


def read_json(
    stream: IO[bytes], head: bytes, messages_key: str, warn: Callable[[str], None]
) -> Iterator[ExportTraceServiceRequest]:
    def is_message(item: dict[str, Any]) -> bool:
        if messages_key in item or _container(item):
            return False
        return "role" in item or is_transcript([item], messages_key)

    with io.TextIOWrapper(stream, encoding=text_encoding(head), errors="replace") as text:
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
            yield f"{skipped} it looks like {container.name}, but a field is missing or of the wrong type."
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
        yield f"{skipped} {_describe_record(record, messages_key)}"


def _all_or_none(requests: Iterator[ExportTraceServiceRequest]) -> list[ExportTraceServiceRequest]:
    """Checks a record's total size, since a container may copy shared fields into every span."""
    most, held, size = limits.DOCUMENT, [], 0
    for request in requests:
        limits.check_request(request, most)
        held.append(request)
        size += request.ByteSize()
        most.check(len(held), most.spans, "spans")
        most.check(size, most.copied_bytes, "bytes of spans, with what they share counted for each")
    return held or [ExportTraceServiceRequest()]


def _container(record: dict[str, Any]) -> type[Container] | None:
    return next((each for each in CONTAINERS if each.recognises(record)), None)


def _envelope(record: dict[str, Any]) -> str | None:
    wrapped = (key for key in _ENVELOPES if isinstance(record.get(key), dict | list))
    # A list of messages under such a key is a transcript, whose other keys would be lost.
    return next((key for key in wrapped if not is_transcript(record, key)), None)


_SIGNATURES = {
    b"PK\x03\x04": "a zip archive or a spreadsheet. Unpack an archive and give its folder",
    rb"\x28\xb5\x2f\xfd|BZh[1-9]1AY|\xfd7zXZ|7z\xbc\xaf": "compressed, but not with gzip. Unpack it first",
    b"\x1f\x8b": "gzipped twice. Unpack it first",
    b".{257}ustar(\x00| {2}\x00)": "a tar archive. Unpack it and give its folder",
    b"PAR1": "a Parquet file. Save its rows as JSON lines",
    b"SQLite format 3": "a SQLite database. Export its traces as JSON",
    b"%PDF-": "a PDF document",
    b"\x89PNG|\xff\xd8\xff|GIF8[79]a": "an image",
}
_TEXTS = {
    r"(?i)\s*<(!doctype html|html|head|body)": "an HTML page, perhaps a sign-in page saved by a download",
    r"\s*<[?\w]": "XML",
    r"version https://git-lfs": "a Git LFS pointer. Run `git lfs pull`",
    r"\{\s+(resource|traceId): ": "Node's console output, not JSON. Save spans with JSON.stringify",
    r"[\[{]+\s*'": "printed Python values, which are not JSON. Save them with json.dump",
    r"""(?:[\w ."-]*[,;\t])+[\w ."-]+\r?\n.*[,;\t]""": "a CSV table. Export it as JSON",
    r"(?s).*[\x00-\x08]": "binary data",
    r"\s*[^\s\[{]": "plain text",
}
_SIGNALS = {"resourceLogs": "logs", "resourceMetrics": "metrics", "resource_metrics": "metrics"}
_MOST_KEYS = 6


def _describe_binary(head: bytes) -> str | None:
    """Recognises binary formats. Some hold JSON text, which must not be read from the middle of them."""
    return next(
        (f"it seems to be {name}." for mark, name in _SIGNATURES.items() if re.match(mark, head, re.DOTALL)),
        None,
    )


def _describe_text(head: bytes) -> str | None:
    text = decode_text(head, "replace")
    return next((f"it seems to be {name}." for mark, name in _TEXTS.items() if re.match(mark, text)), None)


def _describe_record(record: Any, messages_key: str) -> str:
    if not isinstance(record, dict):
        return "it is JSON, but neither spans nor chat messages."
    for key in record:
        if key in _SIGNALS:
            return f"it holds OTLP {_SIGNALS[key]}, not traces."
        if is_transcript(record, key):
            return (
                f'its messages are not under "{messages_key}". Give --messages-key {shlex.quote(key[:80])}.'
            )
    if "role" in record:
        return "it is a single chat message. Put each conversation's messages in one list."
    keys = ", ".join(key[:40] for key in list(record)[:_MOST_KEYS])
    more = ", ..." if len(record) > _MOST_KEYS else ""
    return f"it is JSON of no known trace format, with the keys {keys}{more}."


def _needs_more(error: json.JSONDecodeError) -> bool:
    return error.msg.startswith("Unterminated") or error.pos > len(error.doc) - _MARGIN


class JsonRecords:
    """Yields each JSON value of a text with its line number.

    Values may be on separate lines, end to end, or in an array, in any mix. An array is split into its
    elements unless `is_message` accepts the first one, since a list of chat messages is one transcript.
    """

    def __init__(
        self, stream: IO[str], is_message: Callable[[Any], bool], warn: Callable[[str], None]
    ) -> None:
        self._stream, self._is_message, self._warn = stream, is_message, warn
        self._text, self._at, self._line = "", 0, 1
        self._characters = self._wasted = 0
        self._ended = self._damaged = self._unclosed = False

    def __iter__(self) -> Iterator[tuple[int, Any]]:
        while self._find_next():
            line = self._line
            try:
                if self._enter_array():
                    continue
                record, length = self._decode(0)
            except (ValueError, RecursionError) as error:
                self._skip(
                    TOO_DEEP if isinstance(error, RecursionError) else "it is cut short or is not JSON."
                )
                continue
            if not self._damaged and (damage := self._text.find("\ufffd", self._at, self._at + length)) >= 0:
                self._damaged = True
                at = line + self._text.count("\n", self._at, damage)
                self._warn(f"line {at} has unreadable characters, kept as \ufffd. Save the file as UTF-8.")
            self._move_to(self._at + length)
            yield line, record
        if self._unclosed:
            self._warn(f"line {self._line} ends inside an array, so the file is cut short.")

    def _find_next(self) -> bool:
        while True:
            if gap := _GAP.match(self._text, self._at):
                self._unclosed &= "]" not in gap[0]
                self._move_to(gap.end())
            if self._ended or len(self._text) - self._at > _MARGIN:
                return self._at < len(self._text)
            self._read(CHUNK)

    def _enter_array(self) -> bool:
        opening = _ARRAY_OF_RECORDS.match(self._text, self._at)
        if not opening or (not opening[1] and self._is_message(self._decode(len(opening[0]))[0])):
            return False
        self._move_to(self._at + 1)
        self._unclosed = True
        return True

    def _decode(self, offset: int) -> tuple[Any, int]:
        if self._text[self._at + offset] not in "[{":
            raise ValueError
        if self._wasted:
            self._fail_early(self._text[self._at + offset : self._at + offset + 4 * _MARGIN])
        while True:
            try:
                record, end = _DECODER.raw_decode(self._text, self._at + offset)
            except json.JSONDecodeError as error:
                if self._ended or not _needs_more(error):
                    self._count_as_wasted(error.pos - self._at + self._at // _COUNTED_A_PARSED)
                    raise
                held = len(self._text) - self._at
                limits.check_document_size(held - _MARGIN)
                self._read(max(CHUNK, min(3 * held, limits.MAX_DOCUMENT_BYTES - held)))
                limits.check_json(self._text[self._at :], limits.DOCUMENT)
            else:
                limits.check_document_size(end - self._at)
                return record, end - self._at

    @staticmethod
    def _fail_early(start: str) -> None:
        """Tries a short prefix first. An error counts the lines before it, so a short text fails faster."""
        try:
            _DECODER.raw_decode(start)
        except json.JSONDecodeError as error:
            if not _needs_more(error):
                raise

    def _count_as_wasted(self, characters: int) -> None:
        self._wasted += characters
        if self._wasted > _MOST_REREAD * (self._characters + 16 * CHUNK):
            raise UnreadableTraces(
                "too_large", f"Too many records up to line {self._line} never close. Mend or remove them."
            )

    def _skip(self, why: str) -> None:
        """Moves on to the next line that opens a value and is not indented inside the broken one."""
        if _ARRAY_OF_RECORDS.match(self._text, self._at) and self._text[self._at + 1] == "\n":
            self._move_to(self._text.index("{", self._at))
        indent = _INDENT.search(self._text, max(0, self._at - _MARGIN), self._at)
        opening = re.compile(rf"\n[ \t]{{0,{len(indent[1]) if indent else 0}}}[\[{{\ufeff]")
        first = self._line
        while not (found := opening.search(self._text, self._at)) and not self._ended:
            self._move_to(max(self._at, len(self._text) - _MARGIN))
            self._read(CHUNK)
        end = found.start() if found else len(self._text)
        self._move_to(self._at + len(self._text[self._at : end].rstrip()))
        self._unclosed = False
        lines = f"line {first} was" if first == self._line else f"line {first} to line {self._line} were"
        self._warn(f"{lines} skipped: {why}")

    def _move_to(self, position: int) -> None:
        self._line += self._text.count("\n", self._at, position)
        self._at = position

    def _read(self, size: int) -> None:
        more = self._stream.read(size)
        self._characters += len(more)
        done = max(0, self._at - _MARGIN)
        self._text, self._at, self._ended = self._text[done:] + more, self._at - done, not more
