"""Finds ids in JSON and text, however they are encoded, and puts aliases in their place.

An id such as 7 or "ana" also occurs by chance, and replacing it there would damage what should stay. So the
less distinctive an id is, the more its context must say that it is meant:

- A distinctive id counts wherever it stands whole, unless remaining runs have that value for another reason.
- A short id counts where its field, or the word before it, names its kind, as in "user 7".
- A short code such as u42 also counts in plain text, unless something that stays has the same name.

Letter case is ignored, except where it tells two ids apart.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import lru_cache
from typing import Any, Protocol
from urllib.parse import quote, quote_plus, unquote, unquote_plus

from portal.runs.attributes import RELEASE, attribute_text

_SHORTEST_DISTINCTIVE = 8
_SHORTEST_CODE = 3
_LONGEST_SERIAL_NUMBER = 20


class IdKind(Enum):
    USER = "user"
    CONVERSATION = "conversation"
    # A run's id or a conversation's.
    SUBJECT = "subject"
    # The name of a dataset's case or of a scene, either of which may be named after its conversation.
    CASE = "case"
    # The field holds something that is known not to be the id of an end user or a conversation.
    OTHER = "other"


_NOUNS = {
    IdKind.USER: "user enduser userid username uid customer member person visitor",
    IdKind.CONVERSATION: "session sessionid conversation thread chat",
    IdKind.SUBJECT: "subject",
    IdKind.CASE: "case test scene",
    IdKind.OTHER: "release version revision build model tool evaluator status count",
}
_BY_NOUN = {noun: holds for holds, nouns in _NOUNS.items() for noun in nouns.split()}
# The portal's own fields that hold ids. Its others, such as a replay's `customer`, hold none.
OWN_FIELDS = {
    "user_id": IdKind.USER,
    **dict.fromkeys(["session_id", "conversation_id"], IdKind.CONVERSATION),
    **dict.fromkeys(["subject_ref", "subject_refs"], IdKind.SUBJECT),
    **dict.fromkeys(["case_id", "case", "tests", "left_out"], IdKind.CASE),
}
_NAME_PARTS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_SUFFIXES = ("id", "ids", "ref", "name", "email")


def is_distinctive(name: str) -> bool:
    """Whether the id is long and unusual enough that it seldom equals anything else by chance."""
    return len(name) >= _SHORTEST_DISTINCTIVE and not name.isalpha()


def is_unmistakable(name: str) -> bool:
    """Whether two systems would never both give out this id, as they might a serial number."""
    return len(name) > _LONGEST_SERIAL_NUMBER or (is_distinctive(name) and not name.isdigit())


def is_email_address(name: str) -> bool:
    return bool(re.fullmatch(r"[^@\s]+@[^@\s]+\.[^@\s]+", name))


def names_staff(field: str) -> bool:
    """Whether this field of the portal names a member or a key, which stays even if it equals the id."""
    return field.endswith("_by") or field.removesuffix("s") in ("reviewer", "adjudicator")


def has_letter(name: str) -> bool:
    return any(map(str.isalpha, name))


def is_code(name: str) -> bool:
    """Whether the id is like u42: perhaps short, but neither a number nor a word."""
    return len(name) >= _SHORTEST_CODE and has_letter(name) and not name.isalpha()


@lru_cache(maxsize=4096)
def id_kind_of_field(field: str) -> IdKind | None:
    """Guess the kind from a name that a user chose, such as `metadata.customerId`, or a word in a text."""
    parts = [part.lower() for part in _NAME_PARTS.findall(field)]
    if len(parts) > 1 and parts[-1] in _SUFFIXES:
        parts.pop()
    return _BY_NOUN.get(parts[-1]) if parts else None


_TOKENS = re.compile(r"[^\W_]+|[\W_]")
# These make an id part of a longer word: x.ana@example.com is not ana@example.com, nor is chat-1-b chat-1.
_JOINED_BEFORE = re.compile(r"[^\W_][-._@+%]?\Z")
_JOINED_AFTER = re.compile(r"(?!\.(?:csv|jsonl?)\b)[-._@+%]?[^\W_]")
# The word that leads up to an id, as in "user 7", "user id: 7", `"user": "7"` and "/users/7".
_LEAD = re.compile(r"""([\w.-]+?(?: id)?)(?:s/|["']?(?: ?[:=] ?|[ /_-])["'“]?)\Z""")
_LONGEST_LEAD = 80
_IN_A_FILTER = re.compile(r"attributes: .{1,1000}: \Z")
_URL_LIKE = re.compile(r"""[^\s“”"'()<>]+""")
_PARAMETER = re.compile(r"(?<![^&])([^&#=]+)=([^&#]*)")
_ESCAPES = re.compile(r"""(?:\\u[0-9a-fA-F]{4}|\\["\\/nrt])+""")
_MOST_ENCODINGS = 4


class FieldOrigin(Enum):
    """Who chose the names of the fields at a position."""

    PORTAL = "portal"
    # The attributes that a filter asks for.
    FILTER = "filter"
    # A call's arguments or a case's attributes, where a wrong guess would cost the most.
    DATA = "data"


_MAPS = {"attributes": FieldOrigin.FILTER, "arguments": FieldOrigin.DATA}


@dataclass(frozen=True)
class FieldPosition:
    """Where in a document a value stands, which decides how readily it is taken for an id."""

    field: str = ""
    within: FieldOrigin = FieldOrigin.PORTAL
    # How many layers of JSON or URL encoding have been undone to reach the value.
    encodings: int = 0
    # Whether a person wrote the value. If so, only the id in it is replaced.
    typed: bool = False

    @property
    def holds(self) -> IdKind | None:
        if self.within is not FieldOrigin.PORTAL:
            return id_kind_of_field(self.field)
        if self.field in OWN_FIELDS:
            return OWN_FIELDS[self.field]
        named = self.field.endswith(("_id", "_ids")) or id_kind_of_field(self.field)
        return IdKind.OTHER if named else None

    @property
    def selects(self) -> bool:
        """Whether the whole value is compared with something, as a filter's value is."""
        return self.within is not FieldOrigin.PORTAL or self.field in (*OWN_FIELDS, "q")

    def inner(self, key: str) -> "FieldPosition":
        within = _MAPS.get(self.field, self.within) if self.within is FieldOrigin.PORTAL else self.within
        return replace(self, field=key, within=within)


class IdLookups(Protocol):
    """What the matcher asks the project about an id that could be something else. `Targets` answers."""

    def alias_for(self, text: str) -> str: ...

    def has_namesake(self, name: str, holds: IdKind | None) -> bool: ...

    def carried(self, attribute: str, name: str) -> bool: ...

    def selects_others(self, attribute: str | None, name: str) -> bool: ...

    def others_carry(self, name: str) -> bool: ...

    def is_anothers(self, name: str, holds: IdKind | None) -> bool: ...


@dataclass
class IdMatcher:
    lookups: IdLookups
    _kinds: dict[str, set[IdKind]] = field(default_factory=dict)
    # The ids of users and conversations, by their lower-case form.
    _lowered: dict[str, str] = field(default_factory=dict)
    # The lengths of ids by their first token in lower case, so that a text is read only once.
    _lengths: dict[str, set[int]] = field(default_factory=lambda: defaultdict(set))

    def add(self, name: str, kind: IdKind) -> None:
        self._kinds.setdefault(name, set()).add(kind)
        if kind is not IdKind.CASE:
            self._lowered[name.lower()] = name
        self._lengths[_TOKENS.findall(name)[0].lower()].add(len(name))

    def identifies(self, value: Any, anothers: bool, path: str = "") -> bool:
        """Whether a case's attributes name an erased user or conversation.

        `anothers` says that the case belongs to another user, so that only an unmistakable id counts.
        """
        if isinstance(value, dict):
            return any(
                self.identifies(inner, anothers, f"{path}.{key}" if path else key)
                for key, inner in value.items()
            )
        if (name := attribute_text(value)) is None or name not in self._kinds:
            return False
        holds = IdKind.USER if path.lower() == "email" and is_email_address(name) else id_kind_of_field(path)
        if anothers and not is_unmistakable(name):
            return False
        return holds in self._kinds[name] - {IdKind.CASE} and (
            path in OWN_FIELDS or is_email_address(name) or not self.lookups.selects_others(path, name)
        )

    def scrub(self, value: Any, at: FieldPosition) -> Any:
        if isinstance(value, dict):
            return {self._key(key, at): self.scrub(inner, at.inner(key)) for key, inner in value.items()}
        if isinstance(value, list):
            return [self.scrub(inner, at) for inner in value]
        # A tombstone keeps its release, by which a filter still counts it as missing.
        if at.within is FieldOrigin.FILTER and at.field == RELEASE:
            return value
        # A number in one of the portal's own fields is a count or a version.
        if at.within is FieldOrigin.PORTAL and (not isinstance(value, str) or names_staff(at.field)):
            return value
        if (text := attribute_text(value)) is None or (new := self._text(text, at)) == text:
            return value
        # A filter's value is replaced whole, or the other words of a search would still find runs.
        return self.lookups.alias_for(text) if at.selects and not at.typed else new

    def _key(self, key: str, at: FieldPosition) -> str:
        """Scrub an object's key. The portal's own stay, as a filter that lost a field would match more."""
        if at.field == "left_out":
            return str(self.scrub(key, at))
        if at.inner(key).within is FieldOrigin.PORTAL:
            return key
        return str(self.scrub(key, FieldPosition("", FieldOrigin.DATA, typed=at.typed)))

    def _id_spelled_as(self, text: str) -> str | None:
        return text if text in self._kinds else self._lowered.get(text.lower())

    def _text(self, text: str, at: FieldPosition) -> str:
        if self._id_spelled_as(text):
            return self.lookups.alias_for(text) if self._counts(text, at) else text
        tokens = map(str.lower, _TOKENS.findall(text))
        if "%" not in text and "\\" not in text and self._lengths.keys().isdisjoint(tokens):
            return text
        if at.encodings == _MOST_ENCODINGS:
            return self._words(text, at)
        decoded = replace(at, encodings=at.encodings + 1)
        if text.startswith(("{", "[", '"')):
            with suppress(ValueError, RecursionError):
                parsed = json.loads(text)
                # An id can itself be JSON.
                new = self.scrub(parsed, decoded)
                if new == parsed:
                    return self._words(text, at, short=False)
                with suppress(ValueError):
                    if at.typed and json.loads(as_written := self._words(text, at)) == new:
                        return as_written
                return json.dumps(new, ensure_ascii=not at.typed or text.isascii())
        text = _URL_LIKE.sub(lambda found: self._url(found[0], decoded), self._words(text, at))
        plain = _ESCAPES.sub(lambda found: json.loads(f'"{found[0]}"'), text)
        if plain != text and (scrubbed := self._text(plain, decoded)) != plain:
            # Some escapes stand for characters that a database cannot store.
            return scrubbed.encode(errors="replace").decode().replace("\0", "")
        return text

    def _url(self, text: str, at: FieldPosition) -> str:
        path, mark, query = text.partition("?")
        for plain in {unquote(path), unquote_plus(path)} - {path}:
            if (new := self._text(plain, at)) != plain:
                path = quote(new, safe="/:=&@,")
        return path + mark + _PARAMETER.sub(lambda found: self._parameter(found, at), query)

    def _parameter(self, found: re.Match[str], at: FieldPosition) -> str:
        # A conversation's page calls this parameter `id`.
        name = "conversation_id" if found[1] == "id" else found[1]
        within = FieldOrigin.DATA if id_kind_of_field(name) and name not in OWN_FIELDS else FieldOrigin.PORTAL
        for plain in (unquote_plus(found[2]), unquote(found[2])):
            if (new := self.scrub(plain, FieldPosition(name, within, at.encodings))) != plain:
                return f"{found[1]}={quote_plus(new)}"
        return found[0]

    def _words(self, text: str, at: FieldPosition, short: bool = True) -> str:
        parts, done = [], 0
        for start, name in self._occurrences(text, at):
            if start >= done and (short or is_distinctive(name)) and self._counts_in(text, start, name, at):
                parts += [text[done:start], self.lookups.alias_for(name)]
                done = start + len(name)
        return "".join([*parts, text[done:]])

    def _occurrences(self, text: str, at: FieldPosition) -> Iterator[tuple[int, str]]:
        for token in _TOKENS.finditer(text):
            start = token.start()
            for length in sorted(self._lengths.get(token[0].lower(), ()), reverse=True):
                name, end = text[start : start + length], start + length
                if not self._id_spelled_as(name) or text[end : end + 1].isalnum():
                    continue
                joined = _JOINED_BEFORE.search(text, max(0, start - 2), start) or _JOINED_AFTER.match(
                    text, end
                )
                # Programs build these keys from ids, with any separator.
                if not joined or at.field == "idempotency_key":
                    yield start, name

    def _counts_in(self, text: str, start: int, name: str, at: FieldPosition) -> bool:
        """Whether the id that occurs at `start` in a longer text is meant as that id."""
        distinctive = is_distinctive(name)
        if at.selects and at.holds:
            # A short id inside such a field is only a part of some other id.
            return distinctive and self._counts(name, at)
        if lead := _LEAD.search(text, max(0, start - _LONGEST_LEAD), start):
            label = lead[1].replace(" ", "_")
            if at.within is FieldOrigin.PORTAL and names_staff(label) and lead[0].endswith('"'):
                return False
            # A person who types "chat 1" or "test 2" means no conversation's id.
            if at.typed and not (distinctive or is_code(name) or id_kind_of_field(label) is IdKind.USER):
                return False
            if label == "conversation":
                return self._counts(name, FieldPosition("conversation_id"))
            # This is how a gate's title and an experiment's preview write a filter.
            if (
                id_kind_of_field(label)
                or lead[0].endswith(" = ")
                or _IN_A_FILTER.search(text, max(0, start - 1020), start)
            ):
                if not (distinctive and at.within is FieldOrigin.DATA) or id_kind_of_field(
                    label
                ) in self._kinds_of(name):
                    return self._counts(name, FieldPosition(label, FieldOrigin.FILTER))
            # As in "Order 12345678".
            elif distinctive and self.lookups.selects_others(label.lower(), name):
                return False
        return (distinctive or (at.within is FieldOrigin.PORTAL and not at.holds)) and self._counts(name, at)

    def _kinds_of(self, name: str) -> set[IdKind]:
        return self._kinds[self._id_spelled_as(name) or name]

    def _means_another_thing(self, name: str, at: FieldPosition) -> bool:
        """Whether a distinctive id is, in this place, a value that remaining runs have for another reason."""
        kinds, holds, lookups = self._kinds_of(name), at.holds, self.lookups
        if holds in kinds or (
            holds in (IdKind.CASE, IdKind.SUBJECT) and IdKind.CONVERSATION in kinds and is_unmistakable(name)
        ):
            return False
        if holds in (IdKind.USER, IdKind.CONVERSATION, IdKind.SUBJECT) and lookups.is_anothers(name, holds):
            return True
        if at.within is FieldOrigin.FILTER and at.field not in OWN_FIELDS:
            return lookups.selects_others(at.field, name)
        if at.within is FieldOrigin.DATA or holds is IdKind.CASE:
            return lookups.others_carry(name)
        return at.field == "q" and name.isdigit() and lookups.selects_others(None, name)

    def _counts(self, name: str, at: FieldPosition) -> bool:
        """Whether a value that equals an id, in any letter case, is that id."""
        kinds, holds, lookups = self._kinds_of(name), at.holds, self.lookups
        # A field for ids tells U42 from u42, even before U42 has a run.
        if name not in self._kinds and (
            (at.field in OWN_FIELDS and not is_email_address(name))
            or lookups.is_anothers(name, None)
            or lookups.has_namesake(name, None)
        ):
            return False
        if is_distinctive(name):
            return not self._means_another_thing(name, at)
        if holds in (IdKind.CASE, IdKind.SUBJECT):
            return (
                not at.typed
                and bool(kinds & {holds, IdKind.CONVERSATION})
                and not lookups.has_namesake(name, holds)
            )
        if at.within is FieldOrigin.PORTAL and not holds:
            if at.field == "q" and has_letter(name) and not lookups.selects_others(None, name):
                return True
            return is_code(name) and not lookups.has_namesake(self._id_spelled_as(name) or name, None)
        if at.within is FieldOrigin.PORTAL or at.field in OWN_FIELDS:
            # User 7 and session 7 have nothing to do with each other.
            return holds in kinds
        if at.within is FieldOrigin.FILTER and holds is not IdKind.OTHER:
            likely = holds in kinds or lookups.carried(at.field, name) or (not holds and has_letter(name))
        else:
            likely = holds in kinds
        return likely and not lookups.selects_others(at.field, name)
