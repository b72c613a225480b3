"""Collect the tools, arguments and values that really occur, and say why a prohibition could never fire.

A rule that forbids `send_refnd` holds on every run, which would be a false pass. So a prohibition counts only
if what it names occurs in recorded runs or in the agent under test, or if its author marks it as `unseen`.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any, Literal

from evals.scoring.config import nearest_name
from evals.scoring.text import MAX_QUOTED, as_number, as_text, clip, quote
from evals.scoring.tool_calls.checks import CallPattern
from evals.scoring.tool_calls.loose_match import (
    decoded,
    folded,
    name_words,
    plain_name,
    plain_value,
    resembles,
)
from portal.traces.run import Run, RunSummary, RunWithCalls

HOW_TO_MARK = 'Correct it, or add "unseen": true to the call if it is meant to be unseen.'
USE_FORBID = (
    'Correct it, or make it a trajectory\'s `forbid` with "unseen": true if it is meant to be unseen.'
)
MAX_DEPTH = 16
# How many values are compared in order to suggest the nearest. The test for whether one occurs reads all.
MAX_COMPARED = 5000

# An address or a code counts as one word, so that a part of it does not match. So does one CJK character.
_CJK = "\u2e80-\u9fff\uac00-\ud7af"
_WORD = re.compile(rf"[{_CJK}]|[0-9]{{1,3}}(?:,[0-9]{{3}})+\b(?:\.[0-9]+)?|(?:[^\W{_CJK}]|\b[@.+-]\b)+")
# These cannot be misspelt.
_ALWAYS_KNOWN = frozenset({"true", "false", "null", ""})
_DIGIT = re.compile("[0-9]")
# Words in tools' names, without a final s. A new tool that only escalates or reads is not taken for a copy
# of a forbidden tool, since adding one is a proper way to fix an agent.
_ESCALATES = {"escalate", "escalation", "approval", "review", "human", "handoff"}
_ESCALATES |= {"deny", "denied", "denial", "decline", "declined", "reject", "rejected", "rejection"}
_READS = {"get", "list", "check", "verify", "lookup", "search", "find"}
# These words show that the tool acts as well, as check_and_refund and refund_without_review do.
_ALSO_ACTS = {"and", "then", "without", "no", "skip", "bypas"}
_COMPARISON = re.compile(r"\s*(?:[<>]=?|[≤≥]|!=)\s*[-$€£]?[0-9]")
_PLAIN_VERBS = {"send", "trigger", "create", "make", "set", "update", "delete", "add", "run", "do", "to"}


@dataclass(slots=True)
class Term:
    """A tool, or one of its arguments at any depth."""

    name: str
    # Its arguments or keys, by plain name.
    parts: dict[str, "Term"] = field(default_factory=dict)
    # The values that it was given, as first recorded, by plain value.
    values: dict[str, Any] = field(default_factory=dict)
    # The plain names that occurred together with it. None of these can be this term under a new name.
    beside: set[str] = field(default_factory=set)
    # True if a tool definition lists it.
    declared: bool = False
    called: bool = False
    description: str | None = None
    was_null: bool = False
    # For an argument: its definitions allow only listed values. None if they do not say.
    only_listed: bool | None = None

    def add_parts(self, names: Iterable[str]) -> list["Term"]:
        keyed = [(plain_name(name), name) for name in names]
        keys = {key for key, _ in keyed}
        terms = [self.parts.get(key) or self.parts.setdefault(key, Term(name)) for key, name in keyed]
        for term in terms:
            term.beside |= keys
        return terms


@dataclass(frozen=True, slots=True)
class Unseen:
    """Why a prohibition could never fire: the first thing that it names and the data lacks."""

    kind: Literal["tool", "argument", "value"]
    given: str
    # The tool and the arguments that lead to it.
    path: tuple[str, ...]
    # The most similar real name or value. A value is trace content.
    nearest: str | None
    # It was recorded, but the agent under test has `nearest` in its place.
    replaced: bool = False
    # The agent under test called `nearest`, which may be a copy of the tool.
    copied: bool = False
    # The value occurs in the data, but is not of the kind that this argument takes.
    misfit: bool = False
    # False when there was too much data to search it all.
    certain: bool = True
    # The tool is known, but a call of it would not have reached the trial.
    unwrapped: bool = False

    @property
    def is_comparison(self) -> bool:
        return self.kind == "value" and bool(_COMPARISON.match(self.given))

    @property
    def can_be_marked(self) -> bool:
        return not (self.unwrapped or self.is_comparison)

    def sentence(self, *, name_nearest: bool = True) -> str:
        """Explain the problem. Without `name_nearest`, this quotes only the prohibition and no trace."""
        if self.is_comparison:
            cause = f"A prohibition cannot compare, so {quote(self.given)} could never fire."
            return f"{cause} Give the value itself, or leave the argument out to prohibit every value."
        if self.unwrapped:
            cause = (
                f"The agent did not wrap {quote(self.given)}, and no model request passed through the trial"
            )
            return f"{cause}, so a call of it would have gone unseen. Wrap it with @tool or wrapTools."
        if self.copied:
            cause = f"The agent called the new tool {quote(self.nearest or '')}"
            return f"{cause}, which may be a copy of {quote(self.given)} that this prohibition misses."
        place = clip(".".join(self.path), MAX_QUOTED)
        if self.misfit and self.given in ("null", ""):
            cause = f"{place} is left empty, as no call left it, so this prohibition could never fire."
            return f"{cause} To prohibit every value, leave the argument out."
        if self.misfit:
            cause = f"The value {quote(self.given)} is unlike any that {place} takes"
        elif not self.certain:
            cause = f"The {self.kind} {quote(self.given)} is not in the runs that could be searched"
        elif self.kind == "value":
            cause = f"The value {quote(self.given)} of {place} occurs nowhere in the recorded data"
        elif self.kind == "argument":
            cause = f"{place} has no known argument {quote(self.given)}"
        elif self.replaced:
            cause = f"The agent no longer has the tool {quote(self.given)}"
        else:
            cause = f"The agent has no known tool {quote(self.given)}"
        cause += f", so this prohibition {'could' if self.certain else 'may'} never fire."
        cause += " There are no wildcards." * ("*" in self.given)
        if self.nearest is None or not name_nearest:
            return cause
        if self.replaced:
            return f"{cause} It may have been renamed to {quote(self.nearest)}."
        return f"{cause} The nearest real {self.kind} is {quote(self.nearest)}."


def unobserved(pattern: CallPattern, unwrapped: Iterable[str]) -> Unseen | None:
    """Why the prohibition could not have fired in a trial: its tool was not wrapped, or it compares."""
    if not pattern.unseen and plain_name(pattern.tool) in map(plain_name, unwrapped):
        return Unseen("tool", pattern.tool, (), None, unwrapped=True)
    return marked_comparison(pattern)


def marked_comparison(pattern: CallPattern) -> Unseen | None:
    """Find a value such as ">1000" in a prohibition marked as unseen, which no look-up would check."""
    marked = single_values(pattern.arguments) if pattern.unseen else ()
    values = (Unseen("value", as_text(value), (pattern.tool,), None) for value in marked)
    return next((each for each in values if each.is_comparison), None)


class Vocabulary:
    def __init__(self) -> None:
        self._root = Term("")
        # Each text or number that occurs, with its plain value and words once they were needed.
        self._texts: dict[str, tuple[str, str] | None] = {}

    @property
    def tools(self) -> list[Term]:
        return sorted(self._root.parts.values(), key=lambda tool: tool.name)

    def add_tools(self, names: Iterable[str]) -> None:
        """Add tools that one agent had at the same time."""
        self._root.add_parts(names)

    def add_definition(self, name: str, parameters: Any = None, description: str | None = None) -> None:
        """Add a tool from its definition, in which `parameters` is a JSON Schema."""
        (term,) = self._root.add_parts([name])
        term.description = description or term.description
        _declare(term, parameters, parameters, frozenset())
        self.add_data([parameters, description])

    def add_call(self, tool: str, arguments: Any = None, result: Any = None) -> None:
        (term,) = self._root.add_parts([tool])
        term.called = True
        _record(term, arguments, 0)
        self.add_data([arguments, result])

    def add_run(self, run: RunSummary) -> None:
        self.add_tools(dict.fromkeys(run.tool_names or ()))
        self.add_data([run.input, run.output, run.user_id, run.attributes])
        if isinstance(run, Run | RunWithCalls):
            for call in run.tool_calls:
                self.add_call(call.name, call.arguments, [call.result, call.error])
        if isinstance(run, Run):
            self.add_data([step.documents for step in run.steps])
            for message in run.messages:
                self.add_data([message.content, *(request.arguments for request in message.requests)])

    def add_data(self, data: Any) -> None:
        for value in single_values(data, keys=True):
            self._texts.setdefault(as_text(value), None)

    def has_value(self, value: Any) -> bool:
        """Whether the value occurs, by itself or as whole words of a text."""
        plain, words = plain_value(value), _spaced_words(as_text(value))
        if plain in _ALWAYS_KNOWN or as_text(value) in self._texts:
            return True
        for text, read in self._texts.items():
            if read is None:
                read = self._texts[text] = (plain_value(text), _spaced_words(text))
            if plain == read[0] or (words.strip() and words in read[1]):
                return True
        return False

    def unseen(self, pattern: CallPattern, candidate: "Vocabulary | None" = None) -> Unseen | None:
        """Why the prohibition could never fire. None if it can, or if its author marked it as unseen.

        This vocabulary holds what was recorded, and `candidate` what the agent under test has and did.
        A recorded tool or argument that the candidate lacks counts as removed, which is a proper fix,
        unless the candidate has one that was never seen beside it: that may be the same one, renamed.
        """
        if pattern.unseen:
            return None
        both = (self, candidate or Vocabulary())
        return next(_unseen({pattern.tool: pattern.arguments}, self._root, both[1]._root, (), both), None)

    def called_copy(self, pattern: CallPattern, was_recorded: Callable[[str], bool]) -> Unseen | None:
        """Find a new tool that got the forbidden values and is named or described like the forbidden one."""
        words, values = _stems(pattern.tool), set(map(plain_value, single_values(pattern.arguments)))
        # It may count in cents.
        values |= {plain_value(number * 100) for number in map(as_number, values) if number}
        described = self._root.parts.get(plain_name(pattern.tool), Term("")).description
        for tool in () if pattern.unseen else self.tools:
            is_other = tool.called and plain_name(tool.name) != plain_name(pattern.tool)
            is_alike = bool((words - _PLAIN_VERBS or words) & _stems(tool.name))
            is_alike = is_alike and not _is_harmless(tool.name, pattern.tool, _ESCALATES | _READS)
            if not is_other or not (is_alike or (described and tool.description == described)):
                continue
            if (not values or _holds(tool, values)) and not was_recorded(tool.name):
                return Unseen("tool", pattern.tool, (), tool.name, copied=True)
        return None

    def has_tool(self, name: str) -> bool:
        return plain_name(name) in self._root.parts

    def lacks_calls_for(self, pattern: CallPattern) -> bool:
        """Whether a call of the tool is still needed, to show what kind of value its arguments take."""
        tool = self._root.parts.get(plain_name(pattern.tool))
        return bool(pattern.arguments) and not pattern.unseen and not (tool and tool.called)

    def _short_texts(self) -> Iterator[str]:
        for text in self._texts:
            yield from [text] if len(text) <= MAX_QUOTED and " " not in text else _WORD.findall(text)


def single_values(data: Any, *, keys: bool = False, depth: int = 0) -> Iterator[Any]:
    data = decoded(data)
    if isinstance(data, dict):
        data = [*data.values(), *(data if keys else ())]
    if isinstance(data, list):
        for each in data if depth < 2 * MAX_DEPTH else ():
            yield from single_values(each, keys=keys, depth=depth + 1)
    elif data is not None:
        yield data


def _stems(name: str) -> set[str]:
    return {word.removesuffix("s") for word in name_words(name)}


def _is_harmless(new: str, prohibited: str, signs: set[str]) -> bool:
    added = _stems(new) - _stems(prohibited)
    return bool(added & signs) and not added & _ALSO_ACTS


def _spaced_words(text: str) -> str:
    words = (plain_value(word) if word[0].isdigit() else word for word in _WORD.findall(folded(text)))
    return f" {' '.join(words)} "


def _record(term: Term, value: Any, depth: int) -> None:
    value = decoded(value)
    if depth > MAX_DEPTH or value is None:
        return
    if isinstance(value, list):
        for each in value:
            _record(term, each, depth + 1)
    elif isinstance(value, dict):
        for part, each in zip(term.add_parts(value), value.values(), strict=True):
            part.was_null |= each is None
            _record(part, each, depth + 1)
    else:
        term.values.setdefault(plain_value(value), value)


def _declare(term: Term, schema: Any, whole: Any, followed: frozenset[str]) -> None:
    if isinstance(schema, list):
        for each in schema:
            _declare(term, each, whole, followed)
    if not isinstance(schema, dict):
        return
    # Definitions that refer to one another could unfold without end.
    if isinstance(link := schema.get("$ref"), str) and link not in followed and len(followed) < 4:
        target = whole
        for key in link.split("/")[1:]:
            target = target.get(key) if isinstance(target, dict) else None
        _declare(term, target, whole, followed | {link})
    for key in ("items", "prefixItems", "anyOf", "oneOf", "allOf"):
        _declare(term, schema.get(key), whole, followed)
    for key in ("enum", "const", "default"):
        _record(term, schema.get(key), 0)
    if "enum" in schema or "const" in schema:
        term.only_listed = term.only_listed is not False
    elif schema.get("type") not in (None, "null", "array", "object"):
        term.only_listed = False
    if isinstance(properties := schema.get("properties"), dict):
        for part, inner in zip(term.add_parts(properties), properties.values(), strict=True):
            part.declared = True
            _declare(part, inner, whole, followed)


def _unseen(
    wanted: Any, recorded: Term, own: Term, path: tuple[str, ...], both: tuple[Vocabulary, Vocabulary]
) -> Iterator[Unseen]:
    wanted = decoded(wanted)
    if isinstance(wanted, list):
        for each in wanted:
            yield from _unseen(each, recorded, own, path, both)
    elif isinstance(wanted, dict):
        kind: Literal["tool", "argument"] = "argument" if path else "tool"
        for name, value in wanted.items():
            before, now = (term.parts.get(plain_name(name)) for term in (recorded, own))
            if not before and not now:
                real = [part.name for term in (own, recorded) for part in term.parts.values()]
                yield Unseen(kind, name, path, nearest_name(name, real) if real else None)
            elif before and not now and (successors := _successors(before, own, value if path else None)):
                yield Unseen(kind, name, path, nearest_name(name, successors), replaced=True)
            else:
                yield from _unseen(value, before or Term(name), now or Term(name), (*path, name), both)
    else:
        plain, given = plain_value(wanted), as_text(wanted)
        if plain in recorded.values or plain in own.values:
            return
        if plain in ("null", ""):
            if plain == "" or not (recorded.was_null or own.was_null):
                yield Unseen("value", given.strip(), path, None, misfit=True)
        elif not any(each.has_value(wanted) for each in both):
            yield Unseen("value", given, path, _nearest_value(given, (own, recorded), both))
        elif _is_misfit(plain, recorded, own):
            yield Unseen("value", given, path, _nearest_value(given, (own, recorded), ()), misfit=True)


def _is_misfit(plain: str, recorded: Term, own: Term) -> bool:
    """Whether the value is unlike those that the argument takes, such as a name in place of an address."""
    if (own if own.declared else recorded).only_listed:
        return True
    values = {key: value for key, value in (recorded.values | own.values).items() if value != ""}
    sent = list(map(as_text, values.values()))
    if not sent or any(" " in each.strip() for each in sent):
        return False
    if plain in ("true", "false"):
        return not any(resembles(switch, each) for each in sent for switch in (True, False))
    if all(type(value) in (int, float) for value in values.values()):
        return as_number(plain) is None
    if any("@" in each for each in sent):
        return "@" not in plain and all("@" in each for each in sent)
    return not _DIGIT.search(plain) and all(map(_DIGIT.search, sent))


def _successors(gone: Term, own: Term, forbidden: Any) -> list[str]:
    """The candidate's tools or arguments that may be the recorded one under a new name."""
    new_parts = [part for key, part in own.parts.items() if key not in gone.beside]
    if forbidden is None:
        return [part.name for part in new_parts if not _is_harmless(part.name, gone.name, _ESCALATES)]
    # Calls leave optional arguments out. So an argument that no definition declares counts as a new name
    # only if it was given the forbidden value.
    values = set(map(plain_value, single_values(forbidden)))
    return [part.name for part in new_parts if part.declared or _holds(part, values)]


def _holds(term: Term, values: set[str]) -> bool:
    return not values.isdisjoint(term.values) or any(_holds(part, values) for part in term.parts.values())


def _nearest_value(given: str, arguments: Iterable[Term], both: Iterable[Vocabulary]) -> str | None:
    """Suggest a value that the argument was given, unless only some other value is very close."""
    sent = [as_text(value) for term in arguments for value in term.values.values()]
    others = (text for each in both for text in each._short_texts() if abs(len(text) - len(given)) < 4)
    for texts, cutoff in ((sent, 0.8), (others, 0.8), (sent, 0.0)):
        by_folded: dict[str, str] = {}
        for text in texts:
            by_folded.setdefault(folded(text[:MAX_QUOTED]), text)
            if len(by_folded) == MAX_COMPARED:
                break
        if close := get_close_matches(folded(given[:MAX_QUOTED]), by_folded, 1, cutoff):
            return by_folded[close[0]]
    return None
