"""Removes what a project's patterns match, on RE2 so that no search takes more than linear time."""

from collections.abc import Iterable, Sequence
from typing import Any

from evals.scoring.patterns import compile_re2

MARK = "[redacted]"

# Between them these have every kind of position that an anchor can name.
_PROBES = (b"", b"a", b"ab  c\n\n")


class Redactor:
    def __init__(self, patterns: Sequence[str]) -> None:
        self._patterns = [_compile(index, pattern) for index, pattern in enumerate(patterns)]

    def redact(self, text: str, literals: Iterable[str] = ()) -> tuple[str, int]:
        """The text without the matches or the literals, and how many stretches were removed."""
        encoded = text.encode(errors="replace")
        # All are found in the original, since removing one match could hide another that overlaps it.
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
    if any(match.start() == match.end() for probe in _PROBES for match in compiled.finditer(probe)):
        raise ValueError(f"patterns[{index}] matches empty text. Make it match at least one character.")
    return compiled
