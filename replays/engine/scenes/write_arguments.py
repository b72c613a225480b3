"""Tell which arguments of a write say what it does, and which a good agent may word differently each time.

Ignoring an argument that names the target would let a write to another order pass. So an argument is compared
unless its name or its value gives good evidence that it is free text.
"""

import re
from collections.abc import Collection, Iterator
from typing import Any

from evals.scoring.tool_calls.identifiers import leaves
from evals.scoring.tool_calls.loose_match import decoded, plain_value

# All of these are matched with the last word of an argument's name, so `message_id` is not a message.
# A remark only explains a write. Two writes that differ in nothing else are the same write twice.
_REMARKS = {
    *("reason", "note", "memo", "remark", "justification", "rationale", "explanation", "reasoning"),
    *("thought", "why"),
}
_CONTENT = {
    *("text", "message", "msg", "body", "content", "comment", "description", "desc", "summary", "title"),
    *("subject", "detail", "answer", "reply", "response", "question", "feedback", "instruction", "context"),
    *("caption", "markdown", "html", "resolution"),
}
# These name a target or are executed, however many words they have.
_TARGETS = {
    *("id", "name", "number", "code", "key", "path", "file", "filename", "url", "sql", "query", "statement"),
    *("command", "cmd", "script", "address", "street", "line", "city", "location", "destination", "to"),
    *("recipient", "customer", "user", "account", "order", "product", "item", "date", "time", "amount"),
}
# These are the same in many customers' writes.
_MEASURES = {"date", "time", "amount"}
# The agent's code makes these anew in every run.
_FRESH = re.compile(
    r"idempotency.*|.*nonce|(?:client )?request (?:id|token)|(?:trace|correlation|tool call|tool use) id"
    r"|timestamp|(?:created|updated|requested) at|(?:thread |message )?ts"
)
_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
# Chinese, Japanese and Thai put no spaces between words.
_UNSPACED = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff]")
_CODE = re.compile(r"[!-~]*[0-9@][!-~]*")
LONGEST_CODE = 200
_TOKEN = re.compile(r"[A-Za-z0-9]++(?>[-_.@+][A-Za-z0-9]++)*+")
# A token with a digit that is no id: a small or decimal number, a measure such as 15min, or a date.
_EVERYDAY = re.compile(r"[0-9]{1,4}|[0-9]+\.[0-9.]+|[0-9.]+-?[a-z]+|[0-9]{1,4}(?:-[0-9]{1,4})+(?:T.*)?")


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORDS.findall(name)] or [""]


def _is_one_of(word: str, nouns: set[str]) -> bool:
    return word in nouns or word.removesuffix("s") in nouns


def is_fresh(name: str) -> bool:
    return bool(_FRESH.fullmatch(" ".join(_words(name))))


def is_remark(name: str) -> bool:
    return _is_one_of(_words(name)[-1], _REMARKS) or is_fresh(name)


def may_vary(name: str, value: Any) -> bool:
    """Whether the same write could have another value here."""
    words = _words(name)
    if is_fresh(name):
        return True
    if isinstance(value, list):
        return bool(value) and all(may_vary(name, each) for each in value)
    if not isinstance(value, str):
        return False
    if _is_emoji(words):
        return True
    if _is_one_of(words[-1], _TARGETS) or (len(value) <= LONGEST_CODE and _CODE.fullmatch(value)):
        return False
    return _is_one_of(words[-1], _REMARKS | _CONTENT) or _is_prose(value)


def _is_emoji(words: list[str]) -> bool:
    return "emoji" in words or words[-1] == "reaction"


def _named_values(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    value = decoded(value)
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _named_values(item, key)
    elif isinstance(value, list):
        for item in value:
            yield from _named_values(item, name)
    elif not _is_empty(value):
        yield name, value


def names_a_target(arguments: Any) -> bool:
    """Whether the arguments say whom or what a write is for, as an order's id does and a priority doesn't."""
    return bool(ids_in(arguments)) or any(
        _is_one_of(_words(name)[-1], _TARGETS - _MEASURES) for name, _ in _named_values(arguments)
    )


def free_texts(arguments: Any) -> list[str]:
    """The texts that a good agent may word differently, in the order of their arguments' names."""
    return [
        value
        for name, value in sorted(_named_values(arguments), key=lambda pair: pair[0])
        if isinstance(value, str)
        and not (is_fresh(name) or _is_emoji(_words(name)))
        and (may_vary(name, value) or len(value) > LONGEST_CODE)
    ]


def _is_prose(text: str) -> bool:
    words = text.split()
    # A name such as Acme Trading Ltd has as many words, but they begin with capitals.
    plain = sum(word[0].isalpha() and not word[0].isupper() for word in words)
    return (len(words) >= 3 and plain >= 2) or len(_UNSPACED.findall(text)) >= 10


def same_arguments(wanted: Any, given: Any, ignored: Collection[str], defaults: Collection[str] = ()) -> bool:
    """Whether a call's arguments are the wanted ones. `defaults` names those left at their defaults."""
    wanted, given = decoded(wanted), decoded(given)
    if isinstance(wanted, dict) and isinstance(given, dict):
        return all(
            same_arguments(wanted[name], given.get(name), ignored)
            if not _is_empty(wanted.get(name))
            else name in defaults or _is_empty(given.get(name)) or may_vary(name, decoded(given[name]))
            for name in wanted | given
            if name not in ignored
        )
    if isinstance(wanted, list) and isinstance(given, list):
        pairs = zip(wanted, given, strict=False)
        return len(wanted) == len(given) and all(same_arguments(*pair, ignored) for pair in pairs)
    return plain_value(wanted) == plain_value(given)


def ids_in(value: Any) -> list[str]:
    """The codes and email addresses in a value's texts, such as A-1 in "Refund order A-1"."""
    tokens = (token for _, leaf in leaves(value) for token in _TOKEN.findall(str(leaf)))
    ids = (each for each in tokens if len(each) <= LONGEST_CODE and _CODE.fullmatch(each))
    return list(dict.fromkeys(each for each in ids if not _EVERYDAY.fullmatch(each)))


def is_about_another(about: Collection[str], arguments: Any) -> bool:
    """Whether the arguments name an id of the same form in place of these. To name none is a rewording."""
    named = {each.lower() for each in ids_in(arguments)} if about else set()
    wanted = {each.lower() for each in about}
    kept = set(map(_form, named & wanted))
    return bool((set(map(_form, named)) & set(map(_form, wanted))) - kept)


def _form(token: str) -> str:
    return "@" if "@" in token else re.sub("[a-z0-9]", "9" if token.isdigit() else "x", token)


def _is_empty(value: Any) -> bool:
    return value in (None, "", [], {})
