"""Shortens evidence to a size, with a mark wherever something was taken out."""

import json
from bisect import bisect_left
from collections.abc import Callable
from typing import Any, NamedTuple

from evals.scoring.judge.evidence import Event

# Below this a text says too little, and it is better to lose whole events.
SHORTEST_TEXT = 200


class Cut(NamedTuple):
    document: str
    characters: int


def compact(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def document(events: list[Event]) -> str:
    return compact({"events": events})


def cut_to(events: list[Event], most_bytes: int) -> Cut | None:
    """The longest texts lose their middles first, then the list does. None when its two ends do not fit."""
    texts = [{key: _as_text(value) for key, value in event.items()} for event in events]

    def attempt(length: int, kept: int) -> Cut:
        start, end = kept // 2, len(events) - (kept + 1) // 2
        shown, removed = [], 0
        for index in [*range(start), *range(end, len(events))]:
            shown.append(event := dict(events[index]))
            for key, text in texts[index].items():
                mark = f"[… {len(text) - length} characters cut …]"
                if len(text) > length + len(mark):
                    event[key] = text[: length // 2] + mark + text[length // 2 - length :]
                    removed += len(text) - length
        if start < end:
            shown.insert(start, {"type": "cut", "events": end - start})
            removed += sum(len(text) for event in texts[start:end] for text in event.values())
        return Cut(document(shown), removed)

    return _largest(
        range(SHORTEST_TEXT, most_bytes), lambda length: attempt(length, len(events)), most_bytes
    ) or _largest(range(2, len(events)), lambda kept: attempt(SHORTEST_TEXT, kept), most_bytes)


def _largest(sizes: range, attempt: Callable[[int], Cut], most_bytes: int) -> Cut | None:
    def too_long(size: int) -> bool:
        return len(attempt(size).document.encode()) > most_bytes

    if not sizes or too_long(sizes[0]):
        return None
    # Bisection returns a size that it tried, so the result fits even where growth is uneven.
    return attempt(sizes[bisect_left(sizes, True, lo=1, key=too_long) - 1])


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else compact(value)
