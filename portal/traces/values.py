"""Reading untrusted attribute values, and making them safe for PostgreSQL and strict JSON."""

import json
import math
import re
import unicodedata
from contextlib import suppress
from typing import Any

from portal.traces.images import without_inline_images

MAX_VALUE_DEPTH = 32
MAX_JSON_VALUES = 1_000_000
MAX_ENCODINGS = 10
MAX_TOKENS = 10**12
REDACTED = "__REDACTED__"

_SURROGATE = re.compile("[\ud800-\udfff]")
_REPLACEMENT = "\N{REPLACEMENT CHARACTER}"
_JSON_START = re.compile(r'\s*[\[{"]')
_NO_TEXT = re.compile(
    r"None|null|undefined|\[object \w+\]|<(?:coroutine|(?:async_)?generator) object [^\n]*>"
    r"|<think(?:ing)?>(?![\s\S]*?</think(?:ing)?>[\s\S])[\s\S]*"
)
# In a structured answer: the fields that hold its words, and those that only describe them.
_WORDS_FIELD = re.compile(r"(?i)(?:final_?)?(?:answer|content|text|message|reply|response|output)(?:_?text)?")
_ABOUT_FIELD = re.compile(
    r"(?i)role|type|model|done|success|ok|status|confidence|score|language|usage|meta(?:data)?|timestamp"
    r"|created(?:_?at)?|(?:finish|stop|done)_?reason|(?:(?:session|conversation|thread|trace|run|request)_?)?id"
)
_DECODER = json.JSONDecoder(strict=False)


def without_surrogates(text: str) -> str:
    return text if text.isascii() else _SURROGATE.sub(_REPLACEMENT, text)


def safe_text(text: str) -> str:
    return without_inline_images(without_surrogates(text).replace("\0", _REPLACEMENT))


def safe_optional(text: str | None) -> str | None:
    return None if text is None else safe_text(text)


def safe_value(value: Any, depth: int = 0) -> Any:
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
    """Like `safe_value`. Nearly every span is safe already, which one look at all its text can tell."""
    text = " ".join([*attributes, *[value for value in attributes.values() if type(value) is str]])
    if safe_text(text) != text:
        return {safe_text(key): safe_value(value) for key, value in attributes.items()}
    return {key: value if type(value) is str else safe_value(value) for key, value in attributes.items()}


def unquoted(value: Any) -> Any:
    """For a value known to be JSON: a string's text, without its quotes and escapes."""
    if isinstance(value, str) and value.startswith('"'):
        with suppress(ValueError):
            return _DECODER.decode(value)
    return value


def structured(value: Any) -> Any:
    """The object or array in a string, even one encoded several times. Anything else comes back as it is."""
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


def as_text(value: Any) -> str | None:
    """Any recorded value as text. Hidden content is as good as unrecorded."""
    if value is None or value == REDACTED:
        return None
    return value if isinstance(value, str) else json.dumps(safe_value(value), ensure_ascii=False)


def as_name(value: Any) -> str | None:
    """A name or an id, which some senders write as a number."""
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


def is_blank(answer: str) -> bool:
    """Whether an answer shows nothing but reasoning, or a missing or unawaited value turned into text."""
    # What stands for a NUL, the blank Braille pattern, and the Hangul fillers.
    fillers = "\ufffd\u2800\u115f\u1160\u3164\uffa0"
    shows = any(unicodedata.category(each)[0] not in "CMZ" and each not in fillers for each in answer)
    return not shows or bool(_NO_TEXT.fullmatch(answer.strip()))


def is_empty_structure(answer: str, *, lists_count: bool = False) -> bool:
    """Whether an answer is JSON with nothing in it, such as [] or {"answer": "", "confidence": 0}."""
    text = answer.strip().strip("`").removeprefix("json").lstrip()
    # Also as Python prints it.
    text = text.replace("'", '"').replace("None", "null").replace("False", "false").replace("True", "true")
    return text.startswith(("{", "[", '"')) and _holds_nothing(safe_value(structured(text)), lists_count)


def _holds_nothing(value: Any, lists_count: bool) -> bool:
    if value == []:
        return not lists_count
    if isinstance(value, dict) and any(map(_WORDS_FIELD.fullmatch, value)):
        # Beside words that are missing, a default or a label does not make an answer.
        value = [
            each
            for name, each in value.items()
            if _WORDS_FIELD.fullmatch(name) or (each and not _ABOUT_FIELD.fullmatch(name))
        ]
    if isinstance(value, dict | list):
        parts = value.values() if isinstance(value, dict) else value
        return all(_holds_nothing(each, lists_count) for each in parts)
    return value is None or (isinstance(value, str) and is_blank(value.strip().strip('"')))
