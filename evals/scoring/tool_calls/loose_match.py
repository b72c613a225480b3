"""Match names and values that a tool would probably treat as the same. Only prohibitions are this loose."""

import ast
import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from evals.scoring.text import as_number, as_text
from evals.scoring.tool_calls.amounts import amount_in, exact_number
from portal.traces.values import MAX_VALUE_DEPTH, safe_value, structured, unquoted
from replayproof.common.text import normalize_text

QUOTES = "\"'`‘’‚‛“”„‟«»‹›"
MAX_LITERAL = 100_000

_IGNORED = re.compile(rf"\s+|\\{{0,8}}[{QUOTES}]")
_SEPARATORS = re.compile(r"[-_.\[\]]")
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z0-9])")
# A seat or a flat, such as 12A. K and M are left out, since they may mean thousands and millions.
_NUMBER_AND_LETTER = re.compile(r"[0-9]+[A-JLN-Z]")
_SWITCH = {"true": True, "yes": True, "on": True, "1": True}
_SWITCH |= {"false": False, "no": False, "off": False, "0": False}
_ADDRESSES = re.compile(r"\s*[^\s,;@]+@[^\s,;@]+(?:\s*[,;]\s*[^\s,;@]+@[^\s,;@]+)+\s*")
# An object or list that is still text after decoding was cut off.
_CUT = re.compile(r"""\s*(?:\{\s*["']|\[\s*["'{\[]|\[[-0-9.,\s]+(?:…|$))""")
_LISTED = re.compile(r"[\s,;|<>()]+")
_PIECES = re.compile(r"[0-9]+|[^\W0-9_]+|@")
_MASKED = re.compile(r"(?i)__redacted__|[\[<](?:redacted|masked|filtered|nested too deeply)[\]>]|\*{3,}")


def folded(text: str) -> str:
    """The text in lower case, in one Unicode form and without invisible characters."""
    if text.isascii():
        return text.lower()
    text = normalize_text(text).casefold()
    # Cf holds the characters that take no room, such as a zero-width space.
    return "".join(each for each in text if unicodedata.category(each) != "Cf")


def plain_name(name: str) -> str:
    """One spelling for resetPassword, reset_password and "Reset password"."""
    return _SEPARATORS.sub("", _IGNORED.sub("", folded(name)))


def name_words(name: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", folded(_HUMP.sub(" ", name))))


def plain_value(value: Any) -> str:
    """One spelling for a single value, whatever its case, spacing, quotes and type."""
    text = _IGNORED.sub("", folded(repr(value) if isinstance(value, float) else as_text(value)))
    if (number := exact_number(text)) is None:
        return "null" if text == "none" else text
    return str(int(number) if number == int(number) else number)


def decoded(value: Any) -> Any:
    """Parse a text that spells an object, a list or a quoted text, in JSON or as Python prints it."""
    value = unquoted(structured(value))
    if not isinstance(value, str):
        return value
    if _ADDRESSES.fullmatch(value):
        return [address.strip() for address in re.split("[,;]", value)]
    if len(value) <= MAX_LITERAL and value.lstrip().startswith(("[", "{", "(")):
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            literal = ast.literal_eval(value.strip())
            if isinstance(literal, dict | list | tuple | set):
                return safe_value(_as_json(literal))
    return value


def _as_json(literal: Any) -> Any:
    if isinstance(literal, dict):
        return {str(name): _as_json(value) for name, value in literal.items()}
    return list(map(_as_json, literal)) if isinstance(literal, list | tuple | set) else literal


def arguments_resemble(wanted: dict[str, Any], arguments: Any) -> bool | None:
    """Whether a call has the wanted arguments. None if they were not recorded or have no names."""
    arguments = decoded(arguments)
    sets = list(map(decoded, arguments)) if isinstance(arguments, list) else [arguments]
    return _any(resembles(wanted, each) if isinstance(each, dict) else None for each in sets)


def resembles(wanted: Any, actual: Any, depth: int = 0) -> bool | None:
    """Whether `actual` holds all of `wanted`. None when the part that would tell is masked or cut off."""
    if depth > 2 * MAX_VALUE_DEPTH:
        return None
    wanted, actual, depth = decoded(wanted), decoded(actual), depth + 1
    if isinstance(wanted, list) and wanted:
        if not isinstance(actual, list | dict):
            listed = actual.split(",") if isinstance(actual, str) and len(wanted) > 1 else []
            # A single value could never hold them all, so the list can only mean any of them.
            return _any(resembles(each, given, depth) for each in wanted for given in (actual, *listed))
        return _all(resembles(each, actual, depth) for each in wanted)
    if isinstance(actual, list):
        return _any(resembles(wanted, each, depth) for each in actual) if actual else wanted == []
    if isinstance(actual, dict):
        if not isinstance(wanted, dict):
            keys = [name for name in actual if _names_identifier(wanted, name)]
            return wanted != [] and _any(resembles(wanted, each, depth) for each in (*actual.values(), *keys))
        given = [(plain_name(name), value) for name, value in actual.items()]
        return _all(
            _any(resembles(value, each, depth) for name, each in given if name == plain_name(key))
            for key, value in wanted.items()
        )
    if not isinstance(wanted, dict | list) and _same(wanted, actual):
        return True
    return None if is_unreadable(actual) else False


def is_unreadable(value: Any) -> bool:
    """Whether a decoded value was masked or cut off."""
    return isinstance(value, str) and bool(_CUT.match(value) or _MASKED.fullmatch(value))


def _same(wanted: Any, actual: Any) -> bool:
    one, other = plain_value(wanted), plain_value(actual)
    if {one, other} & {"true", "false"}:
        return _SWITCH.get(one) == _SWITCH.get(other)
    return one == other or _names_identifier(wanted, actual) or _same_amount(wanted, actual)


def _same_amount(wanted: Any, actual: Any) -> bool:
    # One letter can be a currency, as in 100R, but 12A and 12B are not the same amount.
    if all(isinstance(each, str) and _NUMBER_AND_LETTER.fullmatch(each) for each in (wanted, actual)):
        return False
    return bool(amounts := amount_in(wanted)) and not amounts.isdisjoint(amount_in(actual))


def _names_identifier(wanted: Any, actual: Any) -> bool:
    """Whether `actual` holds the code or address, as `Ben <ben@x.example>` holds `ben@x.example`."""
    if not (isinstance(wanted, str) and isinstance(actual, str)) or len(actual) > MAX_LITERAL:
        return False
    pieces = _PIECES.findall(folded(wanted))
    is_code = any(map(str.isdigit, pieces)) and any(map(str.isalpha, pieces))
    if not (is_code or "@" in pieces) or as_number(wanted) is not None:
        return False
    text = folded(actual)
    return any(_PIECES.findall(part) == pieces for part in (text, *_LISTED.split(text)))


def _any(answers: Iterable[bool | None]) -> bool | None:
    found = set(answers)
    return True if True in found else None if None in found else False


def _all(answers: Iterable[bool | None]) -> bool | None:
    found = set(answers)
    return False if False in found else None if None in found else True
