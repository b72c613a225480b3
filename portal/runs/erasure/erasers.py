"""The kinds of eraser that an app registers for its tables, and those for receipts, audit and sessions."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, ClassVar, Generic, TypeVar

from django.contrib.auth import SESSION_KEY
from django.contrib.sessions.backends.db import SessionStore
from django.contrib.sessions.models import Session
from django.db.models import Model, QuerySet

from portal.core.audit.log import INGEST, about_access
from portal.core.bulk import in_batches
from portal.core.models import AppendOnlyError, AuditEntry, Membership, Project, Receipt
from portal.core.registry.receipts import ERASED, digest
from portal.runs.erasure.targets import Targets
from portal.runs.models import Erasure, StoredRun

Row = TypeVar("Row", bound=Model)

# In an eraser's `clears`, this stands among a model's columns if its rows may be deleted.
WHOLE_ROWS = "*"


@dataclass(frozen=True)
class ErasureBatch:
    """Runs that are about to lose their content."""

    project: Project
    # None if the runs are expiring under retention.
    erasure: Erasure | None
    pks: list[int]
    run_ids: set[str]
    conversation_ids: set[str]
    # The new id of each conversation that will have only tombstones. Its old id is a session id, so it goes.
    aliases: dict[str, str]
    # For the tombstones: the primary keys of runs that never answered, and of those that may not have.
    unanswered: frozenset[int] = frozenset()
    unfinished: frozenset[int] = frozenset()

    @property
    def turns(self) -> QuerySet[StoredRun]:
        return StoredRun.of(self.project).filter(conversation_id__in=self.conversation_ids)


class Eraser:
    """Removes content from one place. It can change only the columns that it declares."""

    # The name that previews show. Erasures also store their progress under it, so it must not change.
    place: ClassVar[str]
    clears: ClassVar[dict[type[Model], tuple[str, ...]]]

    def redact(self, rows: QuerySet[Any], **values: Any) -> None:
        self._require(rows.model, *values)
        QuerySet.update(rows, **values)

    def redact_row(self, row: Model, **values: Any) -> None:
        self.redact(type(row)._default_manager.filter(pk=row.pk), **values)

    def delete(self, rows: QuerySet[Any]) -> None:
        self._require(rows.model, WHOLE_ROWS)
        QuerySet.delete(rows.only("pk"))

    def _require(self, model: type[Model], *columns: str) -> None:
        if undeclared := set(columns) - set(self.clears.get(model, ())):
            raise AppendOnlyError(f"{type(self).__name__} does not clear {model.__name__}.{min(undeclared)}.")


class RunEraser(Eraser, ABC, Generic[Row]):
    """For rows that belong to a stored run. Both erasures and retention use these."""

    @abstractmethod
    def find(self, batch: ErasureBatch) -> Sequence[Row]: ...

    @abstractmethod
    def erase(self, batch: ErasureBatch, found: Sequence[Row]) -> None: ...

    def pins(self, batch: ErasureBatch) -> set[str]:
        """The ids of runs that must stay as tombstones although no foreign key leads to them."""
        return set()

    def rename(self, rows: QuerySet[Any], batch: ErasureBatch) -> None:
        named = rows.filter(subject_ref__in=batch.aliases)
        for old in set(named.values_list("subject_ref", flat=True)):
            self.redact(rows.filter(subject_ref=old), subject_ref=batch.aliases[old])


class NoteEraser(Eraser, ABC):
    """For what a person typed about a run. That cannot be redone, so retention keeps it by default."""

    @abstractmethod
    def find(self, project: Project, runs: QuerySet[StoredRun]) -> list[int]:
        """The primary keys of the rows that still hold such text. The runs may be tombstones."""

    @abstractmethod
    def erase(self, pks: Sequence[int]) -> None: ...


class ScanStage(IntEnum):
    """The order of scans. Originals come first, so a copy made during an erasure is still found later."""

    RECORDINGS = 1
    CASES = 2
    SUITES = 3
    REPLAYS = 4
    DECISIONS = 5
    SETTINGS = 6
    LOGS = 7


class ScanEraser(Eraser, ABC, Generic[Row]):
    """For rows that outlive their runs, so that an erasure has to scan them all. Retention leaves these."""

    stage: ClassVar[ScanStage]
    rows_a_batch: ClassVar[int] = 500

    @abstractmethod
    def rows(self, project: Project) -> QuerySet[Row]: ...

    @abstractmethod
    def holds(self, targets: Targets, row: Row) -> int:
        """How many things in the row must be erased. It writes nothing, but may add to the targets."""

    @abstractmethod
    def erase(self, targets: Targets, row: Row) -> None: ...

    def typed(self, targets: Targets, row: Row) -> Iterable[str]:
        """For the preview: the kind of each text that people wrote and that this row will lose."""
        return ()

    def named(self, targets: Targets, row: Row) -> Iterable[tuple[str, str]]:
        """For the preview: what each case or scene in this row will lose, and its name."""
        return ()

    def after(self, project: Project, pk: int) -> list[Row]:
        return list(self.rows(project).filter(pk__gt=pk).order_by("pk")[: self.rows_a_batch])


RUN_ERASERS: list[RunEraser[Any]] = []
NOTE_ERASERS: list[NoteEraser] = []
SCAN_ERASERS: list[ScanEraser[Any]] = []

EraserClass = TypeVar("EraserClass", bound=type[Eraser])


def eraser(kind: EraserClass) -> EraserClass:
    made = kind()
    if isinstance(made, ScanEraser):
        SCAN_ERASERS.append(made)
        SCAN_ERASERS.sort(key=lambda search: search.stage)
    elif isinstance(made, RunEraser):
        RUN_ERASERS.append(made)
    elif isinstance(made, NoteEraser):
        NOTE_ERASERS.append(made)
    return kind


NOTES_A_BATCH = 2000


def count_notes(project: Project, groups: Iterable[QuerySet[StoredRun]]) -> Counter[str]:
    """The number of notes in each place. One on a conversation counts once, though many groups hold it."""
    found = {(each.place, pk) for runs in groups for each in NOTE_ERASERS for pk in each.find(project, runs)}
    return Counter(place for place, _ in sorted(found))


def erase_notes(project: Project, runs: QuerySet[StoredRun], most: int | None = None) -> Counter[str]:
    counts: Counter[str] = Counter()
    for each in NOTE_ERASERS:
        for pks in in_batches(each.find(project, runs)[:most], NOTES_A_BATCH):
            each.erase(pks)
            counts[each.place] += len(pks)
    return counts


# The entries of a browser session that can quote an id. An entry that does is dropped.
SESSION_ENTRIES = ["_messages"]

NAMES = "names and descriptions, which lose only the id"
_TYPED = {"name", "description"}


@eraser
class ReceiptEraser(ScanEraser[Receipt]):
    """Empties receipts but keeps their rows, so that a repeated write is still not applied twice."""

    place = "receipts"
    stage = ScanStage.LOGS
    clears = {Receipt: ("body", "idempotency_key")}

    def rows(self, project: Project) -> QuerySet[Receipt]:
        return Receipt.of(project)

    def holds(self, targets: Targets, row: Receipt) -> int:
        return bool(self._changes(targets, row))

    def erase(self, targets: Targets, row: Receipt) -> None:
        self.redact_row(row, **self._changes(targets, row))

    def _changes(self, targets: Targets, row: Receipt) -> dict[str, Any]:
        changes: dict[str, Any] = {}
        if not about_access(row.operation) and targets.is_named_in(row.body):
            changes["body"] = {ERASED: targets.erasure.notice}
        if targets.scrub(key := row.idempotency_key, "idempotency_key") != key:
            taken = self.rows(targets.project).filter(origin=row.origin, idempotency_key=digest(key)).exists()
            changes["idempotency_key"] = None if taken else digest(key)
        return changes


def fit_to_column(row: Any, column: str, value: Any) -> Any:
    """Shorten text that no longer fits its column, since an alias can be longer than the id."""
    longest = row._meta.get_field(column).max_length
    if not longest or len(value) <= longest:
        return value
    # The row's key keeps the value unique, as some columns require.
    ending = f"… {row.pk}"
    return value[: longest - len(ending)] + ending


class MentionEraser(ScanEraser[Any]):
    """For columns that can mention a user's or a session's id, but hold nothing else of a run."""

    def scrubbed(self, targets: Targets, row: Any) -> dict[str, Any]:
        old = {name: getattr(row, name) for name in self.clears[type(row)]}
        new = {name: targets.scrub(old[name], name, cases=name not in _TYPED) for name in old}
        return {name: fit_to_column(row, name, new[name]) for name in old if new[name] != old[name]}

    def typed(self, targets: Targets, row: Any) -> list[str]:
        return [NAMES] * len(self.scrubbed(targets, row).keys() & _TYPED)

    def rows(self, project: Project) -> QuerySet[Any]:
        (model,) = self.clears
        return model._default_manager.filter(project=project)

    def holds(self, targets: Targets, row: Any) -> int:
        return bool(self.scrubbed(targets, row))

    def erase(self, targets: Targets, row: Any) -> None:
        self.redact_row(row, **self.scrubbed(targets, row))


@eraser
class AuditEntryEraser(MentionEraser):
    place = "audit entries"
    stage = ScanStage.LOGS
    clears = {AuditEntry: ("summary", "before", "after")}

    def rows(self, project: Project) -> QuerySet[AuditEntry]:
        return AuditEntry.of(project).exclude(operation=INGEST)

    def scrubbed(self, targets: Targets, row: AuditEntry) -> dict[str, Any]:
        return {} if about_access(row.operation) else super().scrubbed(targets, row)


@eraser
class SessionEraser(ScanEraser[Project]):
    """Cleans all members' browser sessions in one step, since a session has no project or ordered key."""

    place = "sessions"
    stage = ScanStage.LOGS
    clears = {Session: ("session_data",)}

    def rows(self, project: Project) -> QuerySet[Project]:
        return Project.objects.filter(pk=project.pk)

    def holds(self, targets: Targets, row: Project) -> int:
        return len(self._cleaned(targets))

    def erase(self, targets: Targets, row: Project) -> None:
        for session, data in self._cleaned(targets):
            self.redact_row(session, session_data=SessionStore().encode(data))

    def _cleaned(self, targets: Targets) -> list[tuple[Session, dict[str, Any]]]:
        members = set(map(str, Membership.of(targets.project).values_list("user", flat=True)))
        cleaned = []
        for session in Session.objects.iterator():
            data = session.get_decoded()
            entries = SESSION_ENTRIES if data.get(SESSION_KEY) in members else []
            if going := [name for name in entries if targets.is_named_in(data.get(name))]:
                cleaned.append((session, {name: data[name] for name in data if name not in going}))
        return cleaned
