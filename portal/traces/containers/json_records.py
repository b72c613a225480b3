"""The JSON values in a text, one at a time: on lines, end to end, or in an array, in any mix."""

import json
import re
from collections.abc import Callable, Iterator
from typing import IO, Any

from portal.traces import sizes
from portal.traces.containers import limits
from portal.traces.errors import UnreadableTraces

CHUNK = 2**18
TOO_DEEP = "it is nested too deeply."

# More than any token but a string, and than any indentation.
_MARGIN = 1024
# A record that never closes is parsed to the damage, and so is each line that opens a value inside it.
_MOST_REREAD = 4
# Characters whose lines are counted in the time that one is parsed.
_COUNTED_A_PARSED = 128
_DECODER = json.JSONDecoder(strict=False)
_GAP = re.compile(r"[\s,\]\ufeff]*")
_ARRAY_OF_RECORDS = re.compile(r"\[\s*(?=(\[\s*)?\{)")
_INDENT = re.compile(r"\n([ \t]*)\Z")


def _needs_more(error: json.JSONDecodeError) -> bool:
    return error.msg.startswith("Unterminated") or error.pos > len(error.doc) - _MARGIN


class JsonRecords:
    """Yields each value with its line. An array is one value only if `binds` its first element."""

    def __init__(self, stream: IO[str], binds: Callable[[Any], bool], warn: Callable[[str], None]) -> None:
        self._stream, self._binds, self._warn = stream, binds, warn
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
        if not opening or (not opening[1] and self._binds(self._decode(len(opening[0]))[0])):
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
                limits.within_limit(held - _MARGIN)
                self._read(max(CHUNK, min(3 * held, limits.MAX_DOCUMENT_BYTES - held)))
                sizes.check_json(self._text[self._at :], sizes.DOCUMENT)
            else:
                limits.within_limit(end - self._at)
                return record, end - self._at

    @staticmethod
    def _fail_early(start: str) -> None:
        """An error counts every line before it in its text, so a short text fails far sooner."""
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
        """Goes on at the next line that opens a value and is not indented inside the broken one."""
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
