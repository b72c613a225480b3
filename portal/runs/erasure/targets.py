"""The ids that an erasure looks for, and the queries that tell whether a short id means something else."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from django.db.models import F, Q, QuerySet, TextField
from django.db.models.functions import Cast
from django.db.models.lookups import Exact, IsNull
from django.utils.crypto import salted_hmac

from portal.core.models import Project
from portal.runs.attributes import AttributeText, attribute_text
from portal.runs.erasure.id_matcher import (
    FieldOrigin,
    FieldPosition,
    IdKind,
    IdMatcher,
    is_distinctive,
    is_unmistakable,
)
from portal.runs.models import Erasure, ErasureTarget, StoredRun, Tombstone
from portal.runs.search import search_runs

RUN, CONVERSATION, USER = Erasure.Kind.values
# More kinds of target. LABEL is the id of a conversation that has no turn left, and CASE is the name of a
# case or a scene. Both are replaced where they are found, but finding one erases nothing else.
LABEL, CASE = "label", "case"
# An attribute in which the erased runs repeat a short id, written as NAME=ID.
ATTRIBUTE = "attribute"
# An id whose runs lost their attributes before this erasure could read them.
UNREAD = "unread"
# A digest of an erased case's id and input, which identifies a copy of it that has no spans.
COPY = "copy"
# A number that is shorter is too often a turn, a size or the like.
_SHORTEST_RARE_NUMBER = 4

Runs = QuerySet[StoredRun]

_HOLDS = {USER: IdKind.USER, CONVERSATION: IdKind.CONVERSATION, LABEL: IdKind.CONVERSATION, CASE: IdKind.CASE}

# Queries for things that stay and have a given name, such as a dataset called e2e. Higher apps add theirs.
NAMESAKES: list[tuple[IdKind, Callable[[Project, str], QuerySet[Any]]]] = [
    (IdKind.SUBJECT, lambda project, name: StoredRun.of(project).filter(run_id=name))
]


def fingerprint(project: Project, name: str) -> str:
    """A keyed hash of an id, since an email address or a short id could be guessed from a plain hash."""
    return salted_hmac("replayproof.erasure", f"{project.pk}:{name}", algorithm="sha256").hexdigest()[:24]


def key_mark(project: Project) -> str:
    """A prefix that reveals fingerprints which were made with another secret key, and so match nothing."""
    return fingerprint(project, "")[:8]


def user_fingerprint(project: Project, user_id: str) -> str:
    return key_mark(project) + fingerprint(project, user_id)


def alias_prefix(project: Project, name: str) -> str:
    """The start of an erased id's alias. A number follows, since an id can return and be erased again."""
    return f"erased-{fingerprint(project, name)}"


def alias_range(project: Project, name: str) -> tuple[str, str]:
    prefix = alias_prefix(project, name)
    return prefix, f"{prefix}z"


def is_alias(name: str) -> bool:
    return bool(re.fullmatch(r"erased-[0-9a-f]{24}[0-9]+", name))


@dataclass
class Targets:
    """The ids of one erasure. They grow as it finds copies, and are stored so that it can resume."""

    erasure: Erasure
    runs: set[str] = field(default_factory=set)
    conversations: set[str] = field(default_factory=set)
    users: set[str] = field(default_factory=set)
    # Every id that must be replaced. A run's id is not among them, because it names the tombstone.
    private: set[str] = field(default_factory=set)
    _unsaved: list[ErasureTarget] = field(default_factory=list)
    _last_loaded: int = 0

    def __post_init__(self) -> None:
        self._known: dict[str, set[str]] = defaultdict(set)
        self._known |= {RUN: self.runs, CONVERSATION: self.conversations, USER: self.users}
        self._matcher, self._matcher_without_cases = IdMatcher(self), IdMatcher(self)
        self._namesakes: dict[tuple[str, IdKind | None], bool] = {}
        self._remaining: dict[tuple[object, ...], bool] = {}

    @property
    def project(self) -> Project:
        return self.erasure.project

    def add(self, kind: str, names: Iterable[str | None]) -> None:
        for name in names:
            if name and self._note(kind, name):
                self._unsaved.append(
                    ErasureTarget(erasure=self.erasure, kind=kind, name=name, waiting=kind == RUN)
                )

    def add_attributes(self, runs: Iterable[Mapping[str, Any]]) -> None:
        """Find the attributes in which the runs repeat a short id.

        An attribute that also has other values, such as a turn's number, equals the id only by chance.
        """
        values: dict[str, set[str | None]] = defaultdict(set)
        for attributes in runs:
            for name, value in attributes.items():
                values[name].add(attribute_text(value))
        for name, seen in values.items():
            if seen <= self.private:
                self.add(ATTRIBUTE, (f"{name}={each}" for each in seen if each and not is_distinctive(each)))

    def save(self) -> None:
        ErasureTarget.objects.bulk_create(self._unsaved, batch_size=1000)
        self._unsaved = []

    def load(self) -> None:
        newer = self.erasure.targets.filter(pk__gt=self._last_loaded).order_by("pk")
        for pk, kind, name in newer.values_list("pk", "kind", "name"):
            self._note(kind, name)
            self._last_loaded = pk
        # The last batch may have erased a namesake.
        self._namesakes.clear()

    def _note(self, kind: str, name: str) -> bool:
        if name in self._known[kind]:
            return False
        self._known[kind].add(name)
        # A conversation with no session has its first run's id, which may stay.
        if kind in (LABEL, CASE) or (kind in _HOLDS and name not in self.runs):
            self.private.add(name)
            self._matcher.add(name, _HOLDS[kind])
            if kind != CASE:
                self._matcher_without_cases.add(name, _HOLDS[kind])
        return True

    def covers(self, run_id: str, session_id: str | None, user_id: str | None) -> bool:
        """Whether a copy of the run with these ids must be erased."""
        if run_id in self.runs or user_id in self.users:
            return True
        # Another user's session with a short id, such as 12, may come from an unrelated system.
        by_chance = self.users and user_id and not is_unmistakable(session_id or "")
        return session_id in self.conversations and not by_chance

    def has(self, kind: str, name: str) -> bool:
        return name in self._known[kind]

    def alias(self, name: str) -> str:
        return self.alias_for(name) if name in self.private else name

    def alias_for(self, text: str) -> str:
        return f"{alias_prefix(self.project, text)}{self.erasure.pk}"

    def has_namesake(self, name: str, holds: IdKind | None) -> bool:
        """Whether something of this kind, or with None of any kind, stays and has this name."""
        if (name, holds) not in self._namesakes:
            self._namesakes[name, holds] = any(
                find(self.project, name).exists() for kind, find in NAMESAKES if holds in (kind, None)
            )
        return self._namesakes[name, holds]

    def carried(self, attribute: str, name: str) -> bool:
        """Whether the erased runs repeated the id in this attribute or, if that is lost, may have."""
        if self.has(ATTRIBUTE, f"{attribute}={name}"):
            return True
        if not self.has(UNREAD, name):
            return False
        value = AttributeText(attribute)
        own_id = Q(Exact(value, F("user_id"))) | Q(Exact(value, F("session_id")))
        return len(name) >= _SHORTEST_RARE_NUMBER or not self._remains(
            ("no id", attribute),
            lambda runs: runs.filter(IsNull(value, False)).exclude(pk__in=runs.filter(own_id)),
        )

    def _remains(self, key: tuple[object, ...], narrow: Callable[[Runs], Runs]) -> bool:
        """Whether `narrow` finds a run that stays. Runs that the erased user sent since do not count."""
        if key not in self._remaining:
            runs = narrow(StoredRun.of(self.project).filter(erased_at=None).exclude(user_id__in=self.users))
            some = runs.values_list("run_id", flat=True)[: len(self.runs) + 1]
            self._remaining[key] = not self.runs.issuperset(some)
        return self._remaining[key]

    def selects_others(self, attribute: str | None, name: str) -> bool:
        """Whether a run that stays has this value in the attribute or, with None, this word in its text."""
        if attribute is None:
            return self._remains(("word", name), lambda runs: search_runs(runs, name, whole_words=True))
        having = Exact(AttributeText(attribute), name)
        return self._remains(("value", attribute, name), lambda runs: runs.filter(having))

    def others_carry(self, name: str) -> bool:
        """Whether a run that stays has this as any attribute's value or, if it is a number, in its text."""
        # SQLite keeps the escapes that PostgreSQL decodes.
        written = "|".join(re.escape(json.dumps(name, ensure_ascii=each)) for each in (True, False))
        pattern = rf": ({written}|{re.escape(name)})[,}}]"

        def having(runs: Runs) -> Runs:
            return runs.alias(text=Cast("attributes", TextField())).filter(
                replay_id=None, text__regex=pattern
            )

        return self._remains(("any", name), having) or (name.isdigit() and self.selects_others(None, name))

    def is_anothers(self, name: str, holds: IdKind | None) -> bool:
        """Whether exactly this is the id of a user or a conversation that stays. None asks about both."""
        expired = Tombstone.objects.filter(user_fingerprint=user_fingerprint(self.project, name))
        user, conversation = Q(user_id=name), Q(session_id=name) | Q(conversation_id=name)
        named = user | conversation if holds is None else user if holds is IdKind.USER else conversation
        return self._remains(("id", holds, name), lambda runs: runs.filter(named)) or (
            holds is None and expired.exists()
        )

    def identifies(self, attributes: Mapping[str, Any]) -> bool:
        """Whether a case with these attributes was made from an erased run, or is about the erased person."""
        user = attribute_text(attributes.get("user_id"))
        anothers = bool(self.users and user and user not in self.users)
        # An imported run can have an id as short as 7.
        of_a_run = self.names_a_run(
            [attributes.get("run_id"), attributes.get("trace_id")]
        ) or self.names_a_run(attributes, is_unmistakable)
        return of_a_run or self._matcher_without_cases.identifies(attributes, anothers)

    def scrub_typed(self, value: Any, key: str = "") -> Any:
        """What a person wrote in a case, with an alias for each private id and all the rest as it was."""
        return self._matcher_without_cases.scrub(value, FieldPosition(key, FieldOrigin.DATA, typed=True))

    def scrub(self, value: Any, key: str = "", *, cases: bool = True) -> Any:
        """JSON or text, with an alias for each private id. `key` is the field that holds it."""
        return (self._matcher if cases else self._matcher_without_cases).scrub(value, FieldPosition(key))

    def names_a_run(self, value: Any, telling: Callable[[str], bool] = bool) -> bool:
        if isinstance(value, dict):
            value = [*value, *value.values()]
        if isinstance(value, list):
            return any(self.names_a_run(inner, telling) for inner in value)
        return isinstance(value, str) and value in self.runs and telling(value)

    def is_named_in(self, value: Any, within: FieldOrigin = FieldOrigin.PORTAL) -> bool:
        return self.names_a_run(value) or self._matcher.scrub(value, FieldPosition(within=within)) != value
