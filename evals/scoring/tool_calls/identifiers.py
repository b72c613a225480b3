"""Find the identifiers in a tool's arguments, and whether an earlier text contained them.

An agent may word titles and pick options itself, so only a value that identifies something needs a source.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

from evals.scoring.text import as_text

# Chinese and Japanese have no spaces, so each character stands alone and ends the Latin token beside it.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_WORD = rf"[^\W_{_UNSPACED}]++"
# The groups are atomic because of a bug in Debian 12's Python: under *+, a plain group keeps a partial match.
_TOKEN = re.compile(rf"{_WORD}(?>[-_.@+]{_WORD})*+|[{_UNSPACED}]")
_JOINER = re.compile(r"[-_.@+]")
# The lookbehind keeps the search linear on a long run of digits.
_GROUPED_DIGITS = re.compile(r"(?<![0-9])[0-9]++(?>[ ,().-]{1,2}[0-9]++)++")
_DIGIT = re.compile(r"[0-9]")
_LETTER = re.compile(r"[^\W\d_]")
_NON_DIGITS = re.compile(r"[^0-9]")
# Agents restate these in forms of their own: "May 20" becomes 2024-05-20, and 27" becomes 27-inch.
_DATE_OR_QUANTITY = re.compile(
    r"[0-9]{4}-[0-9]{2}(?:-[0-9]{2}(?:T[0-9]+)?)?|[0-9]+\.[0-9]+Z?|[0-9]{1,4}(?:\.[0-9]+)?[-_]?[a-z_]+|[0-9]+Z"
)
_NAME_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")

MIN_CODE_LENGTH = 5
MAX_JOINED_PARTS = 6
IDENTITY_WORDS = frozenset(
    {"id", "uuid", "user", "username", "login", "email", "phone", "account"}
    | {"customer", "employee", "recipient", "assignee", "owner"}
)
# These occur as ordinary words in most prompts, so finding one there is no source for an id.
PLACEHOLDERS = IDENTITY_WORDS | {"unknown", "none", "null", "string", "placeholder", "userid", "currentuser"}


def leaves(value: Any) -> Iterator[tuple[tuple[str, ...], str | float]]:
    """Each text or number in a JSON value, with the keys that lead to it."""
    pending: list[tuple[tuple[str, ...], Any]] = [((), value)]
    while pending:
        path, value = pending.pop()
        if isinstance(value, dict):
            pending += [((*path, str(key)), item) for key, item in reversed(value.items())]
        elif isinstance(value, list):
            pending += [(path, item) for item in reversed(value)]
        elif value is not None and not isinstance(value, bool):
            yield path, value


def parsed(source: Any) -> Any:
    """Parse a text that holds JSON. Read as plain text, its escapes would stick to the words beside them."""
    if isinstance(source, str) and source.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(source)
    return source


def argument_words(argument: str) -> list[str]:
    """The words of an argument's name, in lower case and without a plural s."""
    words = [word.lower() for word in _NAME_WORD.findall(argument.replace("IDs", "Ids"))]
    return [word if word == "status" else word.removesuffix("s") for word in words]


@lru_cache(maxsize=1024)
def names_an_identity(argument: str) -> bool:
    """True for target_user, orderIds and account_number; false for user_query and system_name."""
    words = argument_words(argument)
    if words[-1:] in (["name"], ["number"], ["addres"]):
        words.pop()
    return bool(words) and words[-1] in IDENTITY_WORDS


def identifiers_in(text: str) -> list[str]:
    return list(filter(_looks_like_an_identifier, _TOKEN.findall(text)))


def _looks_like_an_identifier(token: str) -> bool:
    if "@" in token:
        return True
    if len(token) < MIN_CODE_LENGTH or not _DIGIT.search(token) or _DATE_OR_QUANTITY.fullmatch(token):
        return False
    return bool(_LETTER.search(token)) or len(_bare(token)) >= MIN_CODE_LENGTH


def _bare(token: str) -> str:
    return _JOINER.sub("", token).casefold()


class KnownTokens:
    def __init__(self) -> None:
        self._known: set[str] = set()
        self._seen_texts: set[str] = set()

    def learn(self, source: Any) -> None:
        if isinstance(source, str):
            if source in self._seen_texts:
                return
            self._seen_texts.add(source)
        parts = list(leaves(parsed(source)))
        keys = {key for path, _ in parts for key in path}
        text = "\n".join([*keys, *(as_text(value) for _, value in parts)])
        for token in set(_TOKEN.findall(text.casefold())):
            self._learn_token(token)
        self._known.update(_NON_DIGITS.sub("", number) for number in _GROUPED_DIGITS.findall(text))

    def _learn_token(self, token: str) -> None:
        # Knowing "HD-48362" includes knowing 48362, and knowing an address includes its user name.
        parts = _JOINER.split(token)
        self._known.add("".join(parts))
        for start in range(len(parts)):
            ends = range(start + 1, min(len(parts), start + MAX_JOINED_PARTS) + 1)
            self._known.update("".join(parts[start:end]) for end in ends)

    def holds(self, text: str) -> bool:
        tokens = _TOKEN.findall(text)
        return _bare("".join(tokens)) in self._known or all(_bare(token) in self._known for token in tokens)

    def unexplained(self, argument: str, value: str | float) -> str | None:
        """The first part of an argument's value that should have a source and has none."""
        text = as_text(value)
        if not names_an_identity(argument):
            if not isinstance(value, str):
                # Limits, timeouts and sums are the agent's to choose or work out.
                return None
            return next((token for token in identifiers_in(text) if not self.holds(token)), None)
        return None if self.holds(text) and _bare("".join(_TOKEN.findall(text))) not in PLACEHOLDERS else text
