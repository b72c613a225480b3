"""Short, storable text for descriptions and observations."""

import re
from collections.abc import Sequence

MAX_QUOTED = 80
MAX_OBSERVED = 300
# PostgreSQL refuses NUL, UTF-8 cannot hold a lone surrogate, and terminals obey control codes.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def clip(text: str, limit: int = MAX_OBSERVED) -> str:
    return _UNPRINTABLE.sub(" ", text if len(text) <= limit else text[: limit - 1] + "…")


def quote(text: str, limit: int = MAX_QUOTED) -> str:
    return f"“{clip(text, limit)}”"


def quote_around(text: str, position: int) -> str:
    start = max(0, position - MAX_QUOTED // 4) if len(text) > MAX_QUOTED else 0
    return quote(("…" if start else "") + text[start : start + MAX_QUOTED + 1])


def number_text(number: float) -> str:
    return str(number) if isinstance(number, int) else f"{number:.15g}"


def times(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count, f"{count} times")


def first_few(items: Sequence[str], shown: int, separator: str = ", ") -> str:
    rest = f" and {len(items) - shown} more" if len(items) > shown else ""
    return clip(separator.join(items[:shown]), MAX_OBSERVED - len(rest)) + rest
