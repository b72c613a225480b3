"""The ids that an erasure looks for, and how they are recognised in what other rows say."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from django.utils.crypto import salted_hmac

from portal.core.models import Project
from portal.runs.models import Erasure, ErasureTarget

RUN, CONVERSATION, USER = Erasure.Kind.values
# Text that is replaced where it is found, but whose finding erases nothing else: a test's name, say.
LABEL = "label"

_ID_FIELDS = ("user_id", "session_id", "conversation_id", "subject_ref", "case_id", "case")
_WORD = r"[^\s,;“”\"'()]*[^\s,;“”\"'().:]"
_WORDS = re.compile(rf"((?:conversation|{'|'.join(_ID_FIELDS)}) )?({_WORD})")
_SHORTEST_DISTINCTIVE = 8


def fingerprint(project: Project, name: str) -> str:
    """Keyed, since an email address or a short id could be guessed from a plain hash."""
    return salted_hmac("replayproof.erasure", f"{project.pk}:{name}", algorithm="sha256").hexdigest()[:24]


def alias_prefix(project: Project, name: str) -> str:
    """An erased id becomes this and a number, since the same id can arrive and be erased again."""
    return f"erased-{fingerprint(project, name)}"


def is_distinctive(name: str) -> bool:
    """An id such as 7 or `customer` counts only where a field or a word says that it is one."""
    return len(name) >= _SHORTEST_DISTINCTIVE and not name.isalpha()


@dataclass
class Targets:
    erasure: Erasure
    runs: set[str] = field(default_factory=set)
    conversations: set[str] = field(default_factory=set)
    users: set[str] = field(default_factory=set)
    # Every id that must not stay. A run's id may: it names the tombstone.
    private: set[str] = field(default_factory=set)
    # Those of them that stand for something other than a user.
    _subjects: set[str] = field(default_factory=set)
    _phrases: list[str] = field(default_factory=list)
    _unsaved: list[ErasureTarget] = field(default_factory=list)
    _last_loaded: int = 0

    @property
    def project(self) -> Project:
        return self.erasure.project

    def add(self, kind: str, names: Iterable[str | None]) -> None:
        for name in names:
            if name and self._note(kind, name):
                self._unsaved.append(
                    ErasureTarget(erasure=self.erasure, kind=kind, name=name, waiting=kind == RUN)
                )

    def save(self) -> None:
        ErasureTarget.objects.bulk_create(self._unsaved, batch_size=1000)
        self._unsaved = []

    def load(self) -> None:
        """Reads those that were added since it last did."""
        newer = self.erasure.targets.filter(pk__gt=self._last_loaded).order_by("pk")
        for pk, kind, name in newer.values_list("pk", "kind", "name"):
            self._note(kind, name)
            self._last_loaded = pk

    def _note(self, kind: str, name: str) -> bool:
        known = {RUN: self.runs, CONVERSATION: self.conversations, USER: self.users}.get(kind, self._subjects)
        if name in known:
            return False
        known.add(name)
        # A conversation with no session goes by its first run's id.
        if kind == LABEL or (kind != RUN and name not in self.runs):
            self.private.add(name)
            if kind == CONVERSATION:
                self._subjects.add(name)
            if is_distinctive(name) and not re.fullmatch(_WORD, name):
                self._phrases.append(name)
        return True

    def covers(self, run_id: str, session_id: str | None, user_id: str | None) -> bool:
        """Whether a copy of a run is to go."""
        return run_id in self.runs or session_id in self.conversations or user_id in self.users

    def alias(self, name: str) -> str:
        return f"{alias_prefix(self.project, name)}{self.erasure.pk}" if name in self.private else name

    def scrub(self, value: Any, key: str = "") -> Any:
        """JSON or text, with an alias for each private id. `key` is the field that holds it."""
        if isinstance(value, dict):
            return {name: self.scrub(inner, name) for name, inner in value.items()}
        if isinstance(value, list):
            return [self.scrub(inner, key) for inner in value]
        if not isinstance(value, str):
            return value
        if key in _ID_FIELDS:
            return self._scrub_id(value, key)
        for phrase in self._phrases:
            if phrase in value:
                # Whole, since "Customer 12" is not "Customer 123".
                value = re.sub(rf"(?<!\w){re.escape(phrase)}(?!\w)", self.alias(phrase), value)
        return _WORDS.sub(self._scrub_word, value)

    def _scrub_word(self, found: re.Match[str]) -> str:
        lead, word = found[1] or "", found[2]
        return lead + self._scrub_id(word, lead.strip()) if lead or is_distinctive(word) else found[0]

    def _scrub_id(self, name: str, key: str) -> str:
        """User 7 and session 7 have nothing to do with each other."""
        of_this_kind = self.users if key == "user_id" else self._subjects
        return self.alias(name) if name in of_this_kind or is_distinctive(name) else name

    def names_a_run(self, value: Any) -> bool:
        if isinstance(value, dict):
            return any(key in self.runs or self.names_a_run(inner) for key, inner in value.items())
        if isinstance(value, list):
            return any(map(self.names_a_run, value))
        return isinstance(value, str) and value in self.runs

    def is_named_in(self, value: Any) -> bool:
        return self.names_a_run(value) or self.scrub(value) != value
