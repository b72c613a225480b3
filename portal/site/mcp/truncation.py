"""Truncates a long answer but keeps its shape, and lists a `part` token to read each value that was cut."""

import re
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from pydantic_core import to_json

from portal.core.registry.receipts import digest
from replayproof.common.refusals import Refusal

# About 10,000 tokens.
MOST_BYTES = 40_000
# A value is not cut smaller than this, which also bounds how many are cut.
_LEAST_SHARE = 1000
# The room that is reserved for one entry of `shortened`.
_NOTE_BYTES = 400
_LONGEST_KEY = 120
_PART = re.compile(r"((?:\d{1,9}\.){0,200})(\d{1,9})-([0-9a-f]{8})", re.ASCII)


def json_size(value: Any) -> int:
    return len(to_json(value))


def first_part(answer: dict[str, Any]) -> dict[str, Any]:
    if json_size(answer) <= MOST_BYTES:
        return answer
    truncator = _Truncator()
    return {**truncator.fit(answer, _Location(), MOST_BYTES - _NOTE_BYTES), "shortened": truncator.notes}


def later_part(answer: dict[str, Any], part: str) -> dict[str, Any]:
    value, location, offset = _find(answer, part)
    truncator = _Truncator()
    rest = truncator.cut(value, location, MOST_BYTES - 2 * _NOTE_BYTES, offset)
    shown = {"part": {"path": location.path, "offset": offset, "value": rest}, "shortened": truncator.notes}
    return shown | {name: answer[name] for name in ["proof_url"] if name in answer}


@dataclass(frozen=True)
class _Location:
    # The address is made of positions, since a key may be any text of any length. The path is for people.
    address: str = ""
    path: str = ""

    def child(self, position: int, name: str | int) -> "_Location":
        path = f"{self.path}/{name}"
        while json_size(path) > _LONGEST_KEY:
            path = "…" + path[len(path) // 4 :]
        return _Location(f"{self.address}{position}.", path)


@dataclass
class _Truncator:
    notes: list[dict[str, Any]] = field(default_factory=list)

    def fit(self, value: Any, location: _Location, room: int) -> Any:
        cuttable = isinstance(value, str | list | dict)
        return self.cut(value, location, room) if cuttable and json_size(value) > room else value

    def cut(self, value: Any, location: _Location, room: int, offset: int = 0) -> Any:
        room -= _NOTE_BYTES + len(location.address)
        kept: Any
        if isinstance(value, str):
            kept = value[offset : offset + max(room, 0)]
            while kept and json_size(kept) > room:
                kept = kept[: len(kept) * max(room, 0) // json_size(kept)]
        elif isinstance(value, list):
            kept = [item for _, item in self._leading(_entries(value), location, room, offset)]
        else:
            shared = None if offset else self._shared(value, location, room)
            kept = shared or dict(self._leading(_entries(value), location, room, offset))
        if (end := offset + len(kept)) < len(value):
            part = f"{location.address}{end}-{_fingerprint(value)}"
            self.notes.append({"path": location.path, "next": end, "total": len(value), "part": part})
        return kept

    def _shared(self, fields: dict[str, Any], location: _Location, room: int) -> dict[str, Any] | None:
        """Keep every field: the small ones whole, and the large ones cut to equal shares of the rest."""
        room -= json_size(list(fields)) + len(fields)
        sizes = sorted(map(json_size, fields.values()))
        while sizes and sizes[0] <= room // len(sizes):
            room -= sizes.pop(0)
        share = room // len(sizes) if sizes else MOST_BYTES
        if share < _LEAST_SHARE:
            return None
        return {
            name: self.fit(item, location.child(position, name), share)
            for position, (name, item) in enumerate(fields.items())
        }

    def _leading(self, entries: list[Any], location: _Location, room: int, offset: int) -> list[Any]:
        """The entries that fit whole, or else the start of the first one."""
        kept, left = [], room
        for entry in islice(entries, offset, None):
            if (left := left - json_size(entry)) < 0:
                break
            kept.append(entry)
        if kept or room < _LEAST_SHARE:
            return kept
        name, item = entries[offset]
        shown = f"{name[:_LONGEST_KEY]}…{offset}" if json_size(name) > room // 2 else name
        return [(shown, self.fit(item, location.child(offset, name), room - json_size(shown) - 3))]


def _entries(value: Any) -> list[Any]:
    return list(value.items() if isinstance(value, dict) else enumerate(value))


def _fingerprint(value: Any) -> str:
    return digest(value)[:8]


def _find(answer: dict[str, Any], part: str) -> tuple[Any, _Location, int]:
    if not (match := _PART.fullmatch(part)):
        raise Refusal("invalid_argument", "part: Copy it whole from an entry of the answer's `shortened`.")
    value: Any = answer
    location, offset = _Location(), int(match[2])
    for position in map(int, match[1].split(".")[:-1]):
        entries = _entries(value) if isinstance(value, list | dict) else []
        name, value = entries[position] if position < len(entries) else ("", None)
        location = location.child(position, name)
    if not isinstance(value, str | list | dict) or offset >= len(value) or _fingerprint(value) != match[3]:
        message = "The answer has changed, or this part is of another call. Call again without `part`."
        raise Refusal("part_changed", message, 409)
    return value, location, offset
