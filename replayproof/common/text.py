"""Turn a user's bytes into text, and keep control characters in that text from steering what shows it."""

import json
import re
import unicodedata

# Characters that move a terminal's cursor, split a line, reverse the reading direction or are illegal in XML.
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_MANY_MARKS = re.compile(r"(?:[^\w\x00-\u02ff]|[\uff9e\uff9f]){64}")


def text_encoding(start: bytes) -> str:
    """The encoding of a file that starts with these bytes: UTF-8, or the UTF-16 that Windows tools write."""
    return json.detect_encoding(start)


def decode_text(data: bytes, errors: str = "strict") -> str:
    """A file's or a body's text, without its byte-order mark."""
    return data.decode(text_encoding(data), errors)


def escape_controls(text: str, keep: str = "") -> str:
    """Write each control character that is not in `keep` as JSON would, such as `\\u001b`."""
    return _CONTROLS.sub(lambda found: found[0] if found[0] in keep else f"\\u{ord(found[0]):04x}", text)


def blank_controls(text: str) -> str:
    return _CONTROLS.sub(" ", text)


def counted(count: int, noun: str) -> str:
    """Such as "1 run" or "1,200 runs", for a noun whose plural only adds an s."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def normalize_text(text: str) -> str:
    """The NFKC form, in which characters that look alike are equal."""
    if unicodedata.is_normalized("NFKC", text):
        return text
    # Normalising sorts each run of combining marks in quadratic time, so a space breaks up a very long run.
    return unicodedata.normalize("NFKC", _MANY_MARKS.sub(r"\g<0> ", text))
