"""Reads untrusted attribute values, and makes them safe for PostgreSQL and strict JSON."""

import base64
import hashlib
import json
import math
import re
from contextlib import suppress
from typing import Any

from portal.traces.run import Image

# Inside JSON text, base64 data may have escaped slashes and wrapped lines. The repeated groups are atomic
# because Debian 12's Python keeps half a repetition of a plain group under *+.
_DATA = r"[A-Za-z0-9+/_-]++(?>(?:\\++/|(?>\\++[rn]|[\r\n])++(?=[A-Za-z0-9+/\\=]{20}))[A-Za-z0-9+/_-]*+)*+=*+"
_DATA_URL = re.compile(
    rf"data:([\w.+-]{{1,40}}\\*+/[\w.+-]{{1,80}})(?:;[\w=.-]{{1,80}}){{0,4}};base64,{_DATA}"
)
# How PNG, JPEG, GIF and WebP files begin in base64, for providers that send no data URL.
_BARE = re.compile(rf"(?:iVBORw0KGgo|(?<![A-Za-z0-9])/9j/|R0lGOD|UklGR)(?=[A-Za-z0-9+/\\_-]{{40}}){_DATA}")
_SHORTEST_BARE = 44


def without_inline_images(text: str) -> str:
    if ";base64," in text:
        text = _DATA_URL.sub(lambda match: f"[inline {match[1]}]".replace("\\", ""), text)
    # Plain searches first: they are many times faster than the pattern.
    if len(text) >= _SHORTEST_BARE and (
        "iVBORw0KGgo" in text or "/9j/" in text or "R0lGOD" in text or "UklGR" in text
    ):
        text = _BARE.sub("[inline image]", text)
    return text


def image_at(url: str) -> Image:
    if not url.startswith("data:"):
        return Image(mime=None, bytes=None, sha256=None, url=url)
    header, _, data = url.removeprefix("data:").partition(",")
    return inline_image(data if header.endswith(";base64") else "", header.partition(";")[0][:100] or None)


def inline_image(data: str, mime: str | None) -> Image:
    try:
        content = base64.b64decode("".join(data.split()), altchars=b"-_", validate=True)
    except ValueError:
        content = b""
    if not content:
        return Image(mime=mime, bytes=None, sha256=None, url=None)
    return Image(mime=mime, bytes=len(content), sha256=hashlib.sha256(content).hexdigest(), url=None)


MAX_VALUE_DEPTH = 32
MAX_JSON_VALUES = 1_000_000
MAX_ENCODINGS = 10
MAX_TOKENS = 10**12
REDACTED = "__REDACTED__"

_SURROGATE = re.compile("[\ud800-\udfff]")
_REPLACEMENT = "\N{REPLACEMENT CHARACTER}"
_JSON_START = re.compile(r'\s*[\[{"]')
_DECODER = json.JSONDecoder(strict=False)


def without_surrogates(text: str) -> str:
    return text if text.isascii() else _SURROGATE.sub(_REPLACEMENT, text)


def safe_text(text: str) -> str:
    """Replaces what PostgreSQL cannot store (NUL and lone surrogates), and removes inline pictures."""
    return without_inline_images(without_surrogates(text).replace("\0", _REPLACEMENT))


def safe_optional(text: str | None) -> str | None:
    return None if text is None else safe_text(text)


def safe_value(value: Any, depth: int = 0) -> Any:
    """Applies `safe_text` throughout a JSON value, limits its depth, and writes NaN and infinity as text."""
    if isinstance(value, str):
        return safe_text(value)
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    if not isinstance(value, dict | list):
        return value
    if depth == MAX_VALUE_DEPTH:
        return "[nested too deeply]"
    if isinstance(value, list):
        return [safe_value(item, depth + 1) for item in value]
    return {safe_text(key): safe_value(item, depth + 1) for key, item in value.items()}


def safe_attributes(attributes: dict[str, Any]) -> dict[str, Any]:
    """Like `safe_value`, but faster: one scan of all the text shows that most spans are safe already."""
    text = " ".join([*attributes, *[value for value in attributes.values() if type(value) is str]])
    if safe_text(text) != text:
        return {safe_text(key): safe_value(value) for key, value in attributes.items()}
    return {key: value if type(value) is str else safe_value(value) for key, value in attributes.items()}


def unquoted(value: Any) -> Any:
    """Decodes a JSON string literal. Any other value is returned unchanged."""
    if isinstance(value, str) and value.startswith('"'):
        with suppress(ValueError):
            return _DECODER.decode(value)
    return value


def structured(value: Any) -> Any:
    """Parses a string's JSON object or array, even one encoded several times. Other values are unchanged."""
    inner, encodings = value, 0
    while isinstance(inner, str) and _JSON_START.match(inner) and encodings < MAX_ENCODINGS:
        if len(inner) > MAX_JSON_VALUES and sum(map(inner.count, ",[{")) > MAX_JSON_VALUES:
            break
        encodings += 1
        try:
            inner = _DECODER.decode(inner)
        except (ValueError, RecursionError):
            break
    return inner if isinstance(inner, dict | list) else value


def mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def objects(value: Any) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def texts_in(items: Any, *keys: str) -> list[str]:
    """The texts of a list whose items are strings, or objects with their text under one of `keys`."""
    listed = items if isinstance(items, list) else []
    texts = (first_of(item, *keys) if isinstance(item, dict) else item for item in listed)
    return [text for text in texts if text and isinstance(text, str)]


def as_text(value: Any) -> str | None:
    """Converts a recorded value to text. Content that the instrumentation redacted counts as unrecorded."""
    if value is None or value == REDACTED:
        return None
    return value if isinstance(value, str) else json.dumps(safe_value(value), ensure_ascii=False)


def as_name(value: Any) -> str | None:
    """Reads a name or an id, which some senders write as a number."""
    if isinstance(value, str):
        return value if value and value != REDACTED else None
    return str(value) if type(value) is int else None


def as_number(value: Any) -> float | None:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if math.isfinite(number) else None


def as_tokens(value: Any) -> int | None:
    number = None if value is None or isinstance(value, bool) else as_number(value)
    return int(number) if number is not None and 0 <= number <= MAX_TOKENS else None


def indexed(attributes: dict[str, Any], prefix: str) -> list[dict[str, Any]]:
    """Turns keys such as `<prefix>10.role` into a list of `{"role": ...}`, in numeric order."""
    items: dict[str, dict[str, Any]] = {}
    start = len(prefix)
    for key, value in attributes.items():
        if key.startswith(prefix):
            index, _, rest = key[start:].partition(".")
            items.setdefault(index, {})[rest] = value
    return [items[index] for index in sorted(sorted(items), key=len) if index.isdecimal()]


def first_of(item: dict[str, Any], *keys: str) -> Any:
    for key in keys:
        if (value := item.get(key)) is not None:
            return value
    return None
