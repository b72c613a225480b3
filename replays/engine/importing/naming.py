"""Names made from recorded text. Only a-z, digits and a separator get through."""

import hashlib
import re
import unicodedata
from collections.abc import Container

_NOISE = re.compile(r"<[^<>]{0,200}>|\S{0,200}(?:@|://)\S*|\[redacted\]|['’]")
_FILLERS = re.compile(r"a|an|and|the|hi|hey|hello|please|i|im|id|my|me|to|is|it|its|of|for|there|like|would")


def slug(text: str, separator: str) -> str:
    letters = (c for c in unicodedata.normalize("NFKD", text[:400]) if not unicodedata.combining(c))
    words = re.findall(r"[a-z0-9]+", _NOISE.sub("", "".join(letters)).lower())
    return separator.join([word for word in words if len(word) <= 14 and not _FILLERS.fullmatch(word)][:4])


def scene_name(first_message: str, first_trace_id: str, taken: Container[str]) -> str:
    """The digest sets equal openings apart, and keeps clear of names that Windows reserves."""
    digest = hashlib.sha256(first_trace_id.encode(errors="replace")).hexdigest()
    names = (f"{slug(first_message, '-') or 'conversation'}-{digest[:size]}" for size in range(8, 65, 8))
    return next(name for name in names if name not in taken)
