"""Search and redact text with users' regular expressions, on RE2 so that none takes more than linear time."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import re2

from evals.scoring.text import clip

# Gives the position of the first match, or None.
Finder = Callable[[str], int | None]

_ANCHOR = re.compile(r"(?<!\[)\^|\$|\\[AbBz]")


def compile_re2(pattern: str) -> Any:
    """Compile a pattern over UTF-8 bytes. Raise ValueError, with the cause, if it is invalid."""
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
    """Raise ValueError, with the cause, for a pattern that is invalid or that matches any text."""
    compiled = compile_re2(pattern)
    if compiled.search(b"") and not _ANCHOR.search(pattern):
        raise ValueError("matches any text, so the outcome would never vary.")

    def find(text: str) -> int | None:
        # Trace text can hold lone surrogates, on which RE2's own encoding step fails.
        encoded = text.encode(errors="replace")
        match = compiled.search(encoded)
        return len(encoded[: match.start()].decode(errors="ignore")) if match else None

    return find


MARK = "[redacted]"

# Between them, these texts have every kind of position at which a pattern could match nothing.
_SAMPLE_TEXTS = (b"", b"a", b"ab  c\n\n")


class Redactor:
    def __init__(self, patterns: Sequence[str]) -> None:
        self._patterns = [_compile(index, pattern) for index, pattern in enumerate(patterns)]

    def redact(self, text: str, literals: Iterable[str] = ()) -> tuple[str, int]:
        """Return the text with a mark in place of each match or literal, and the number of marks."""
        encoded = text.encode(errors="replace")
        # Find all matches in the original text, since removing one could hide another that overlaps it.
        spans = [match.span() for pattern in self._patterns for match in pattern.finditer(encoded)]
        for literal in literals:
            wanted, end = literal.encode(errors="replace"), 0
            while wanted and (start := encoded.find(wanted, end)) >= 0:
                spans.append((start, end := start + len(wanted)))
        kept, position = [], 0
        for start, end in sorted(span for span in spans if span[0] < span[1]):
            if start >= position:
                kept.append(encoded[position:start])
            position = max(position, end)
        return MARK.encode().join([*kept, encoded[position:]]).decode(errors="replace"), len(kept)


def _compile(index: int, pattern: str) -> Any:
    try:
        compiled = compile_re2(pattern)
    except ValueError as error:
        raise ValueError(f"patterns[{index}] {error}") from None
    if any(match.start() == match.end() for sample in _SAMPLE_TEXTS for match in compiled.finditer(sample)):
        raise ValueError(f"patterns[{index}] matches empty text. Make it match at least one character.")
    return compiled
