"""Compares a text with a recorded one from which the import removed secrets."""

from evals.scoring.patterns import MARK


def matches_redacted(redacted: str, text: str) -> bool:
    """Each secret that the import removed matches any text."""
    first, *middle, last = redacted.replace(f'"{MARK}"', MARK).split(MARK)
    position = len(first)
    for piece in middle:
        if (found := text.find(piece, position)) < 0:
            return False
        position = found + len(piece)
    return text.startswith(first) and text[position:].endswith(last)
