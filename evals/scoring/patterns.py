"""Users' patterns, on RE2 so that none can take more than linear time."""

import re
from collections.abc import Callable
from typing import Any

import re2

from evals.scoring.wording import clip

# Gives the position of the first match, or None.
Finder = Callable[[str], int | None]

_ANCHOR = re.compile(r"(?<!\[)\^|\$|\\[AbBz]")


def compile_re2(pattern: str) -> Any:
    """A pattern over UTF-8 bytes. Raises ValueError, with the cause, for one that is invalid."""
    options = re2.Options()
    options.log_errors = False
    options.never_capture = True
    try:
        return re2.compile(pattern.encode(), options)
    except re2.error as error:
        detail = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
        raise ValueError(
            f"is not a valid RE2 pattern ({clip(detail, 120)}). RE2 has no lookaround or backreferences."
        ) from None


def compile_pattern(pattern: str) -> Finder:
    """Raises ValueError, with the cause, for a pattern that is invalid or matches any text."""
    compiled = compile_re2(pattern)
    if compiled.search(b"") and not _ANCHOR.search(pattern):
        raise ValueError("matches any text, so the outcome would never vary.")

    def find(text: str) -> int | None:
        # Trace text can hold lone surrogates, on which RE2's own encoding step fails.
        encoded = text.encode(errors="replace")
        match = compiled.search(encoded)
        return len(encoded[: match.start()].decode(errors="ignore")) if match else None

    return find
