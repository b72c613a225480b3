"""Whether a tool reads or writes. A write taken for a read goes uncounted, so any doubt means write."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from evals.scoring.text import quote
from replays.engine.importing import tool_words as words
from replays.engine.importing.descriptions import Description
from replays.engine.importing.tool_words import is_form_of
from replays.engine.scenes.scene import Effect
from replays.engine.scenes.toolbox import Definition
from replays.engine.settings import ToolSettings

_WORD = re.compile(r"k8s|[A-Z]{2,}s(?![a-z])|[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\d_]+")
# Servers put their own name first, as in github__list_issues.
_SERVER = re.compile(r"__|[./:]")
_JOINS = words.CONJUNCTIONS | words.FOREIGN | {"n", "o", "en"}
_NEVER_NOUNS = (words.PLAIN_CHANGES | {"add", "create", "insert", "upsert"}) - {"pay"}
_SELECTORS = ("action", "method", "mode", "op", "operation")
_CHANGING_OPTIONS = (words.CHANGES | words.PLAIN_CHANGES | {"mark", "post", "patch", "set"}) - {"refresh"}


@dataclass(frozen=True, slots=True)
class Decided:
    effect: Effect
    because: str


def infer_effect(tool: Definition) -> Decided:
    if tool.read_only is False:
        return Decided("write", "recorded: its MCP annotations say that it is not read-only")
    *server, name = [_words(part) for part in _SERVER.split(tool.name) if part.strip("_")] or [[]]
    description = Description(tool.description or "", name)
    if tool.read_only:
        return _by_its_hint(name, description)
    # In orders.delete.search, the verb is not in the last part.
    name = [word for part in server for word in part if word in words.CHANGES] + name
    verb_at = next((index for index, word in enumerate(name) if word in words.READS), None)
    described = description.opens_with_a_read or (
        description.opens_with_the_answer
        and (verb_at is not None or is_form_of(name[-1] if name else "", words.FACTS))
    )
    if word := next(_doubts_in_name(name, verb_at, described), None):
        return Decided("write", f"inferred: {quote(word)} in its name may mean a change")
    if word := next(description.changes(), None):
        return Decided("write", f"inferred: {quote(word)} in its description may mean a change")
    if word := next(_doubts_in_schema(tool.parameters), None):
        return Decided("write", f"inferred: {quote(word)} in its parameters may mean a change")
    if not description.is_english():
        return Decided("write", "inferred: its description could not be read as English")
    # An unknown word before the verb may be the real verb, as in nuke_search.
    if verb_at is not None and all(is_form_of(word, words.SOURCES) for word in name[:verb_at]):
        return Decided("read", "inferred: its name says that it reads, and nothing suggests a change")
    if described:
        return Decided("read", "inferred: its description says that it reads, and nothing suggests a change")
    return Decided("write", "inferred: neither its name nor its description says that it only reads")


def decide_effect(tool: Definition, answers: ToolSettings) -> Decided:
    if tool.name in (answers.writes or ()):
        return Decided("write", "answered: tools.writes")
    if tool.name in (answers.pure or ()):
        return Decided("pure", "answered: tools.pure")
    if tool.name in (answers.reads or ()):
        return Decided("read", "answered: left out of tools.writes")
    return infer_effect(tool)


def _by_its_hint(name: list[str], description: Description) -> Decided:
    """A hint is the server's own claim, and some servers copy one to every tool."""
    said = [*_doubts_in_name(name, None, described=True), *description.opening_changes()]
    if word := next((word for word in said if is_form_of(word, words.PLAIN_CHANGES)), None):
        return Decided("write", f"inferred: MCP's readOnlyHint is true, but {quote(word)} means a change")
    return Decided("read", "recorded: MCP's readOnlyHint is true")


def _doubts_in_name(name: list[str], verb_at: int | None, described: bool) -> Iterator[str]:
    """`described` is whether the description says that the tool reads, which makes "refund" a noun."""
    for index, word in enumerate(name):
        before = name[index - 1] if index else ""
        after = name[index + 1] if index + 1 < len(name) else ""
        leads = verb_at is None or index < verb_at
        names_a_thing = after in words.READS or is_form_of(after, words.FACTS)
        if word in words.INTERPRETERS or not word.isascii():
            doubtful = True
        elif word in words.CHANGES:
            # As in get_close_price.
            is_a_noun = described and after and before in words.READS and word not in _NEVER_NOUNS
            doubtful = not is_a_noun
        elif word in _JOINS:
            doubtful = after not in words.READS and not (described and word in ("and", "or"))
        elif word in words.ACTS or word in words.THINGS:
            if before in _JOINS:
                doubtful = word in words.ACTS or not after or not names_a_thing
            elif leads and (word in words.ACTS or not index):
                doubtful = not (described and names_a_thing and word not in ("set", "update", "reset"))
            else:
                doubtful = word in words.ACTS and not (described or names_a_thing or before == "by")
        elif word in ("in", "out", "off"):
            doubtful = "check" in name and (before == "check" or not after)
        else:
            doubtful = word in words.HANDED_OUT and not (names_a_thing or (described and word != "otp"))
        if doubtful:
            yield word


def _doubts_in_schema(schema: Any) -> Iterator[str]:
    """A switch such as mark_as_read, or a choice of actions of which one is a change."""
    properties = schema.get("properties") if isinstance(schema, dict) else None
    for name, field in properties.items() if isinstance(properties, dict) else ():
        if not isinstance(field, dict):
            continue
        is_switch = "boolean" in str([field.get("type"), field.get("anyOf")])
        choices = field.get("enum") if name.lower() in _SELECTORS else None
        for option in [name] if is_switch else choices if isinstance(choices, list) else []:
            verb = next((word for word in _words(str(option)) if word != "auto"), "")
            if verb in _CHANGING_OPTIONS:
                yield str(option)
        if name.lower() in words.INTERPRETERS:
            yield name


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]
