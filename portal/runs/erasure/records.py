"""Erases from receipts and the audit log."""

from typing import Any

from django.db.models import QuerySet

from portal.core.audit import INGEST
from portal.core.models import AuditEntry, Project, Receipt
from portal.core.registry.receipts import ERASED
from portal.runs.erasure.erasers import Search, Stage, eraser
from portal.runs.erasure.targets import Targets


@eraser
class Receipts(Search[Receipt]):
    """The row stays, so that a repeat of its write is still not applied twice."""

    place = "receipts"
    stage = Stage.LOGS
    clears = {Receipt: ("body", "idempotency_key")}

    def rows(self, project: Project) -> QuerySet[Receipt]:
        return Receipt.of(project)

    def holds(self, targets: Targets, row: Receipt) -> int:
        return targets.is_named_in([row.body, row.idempotency_key])

    def erase(self, targets: Targets, row: Receipt) -> None:
        key = row.idempotency_key
        kept = key if targets.scrub(key) == key else None
        self.redact_row(row, body={ERASED: targets.erasure.notice}, idempotency_key=kept)


class Mentions(Search[Any]):
    """For columns that can name a user or a session, and hold nothing else of a run."""

    def scrubbed(self, targets: Targets, row: Any) -> dict[str, Any]:
        old = {name: getattr(row, name) for name in self.clears[type(row)]}
        return {name: new for name in old if (new := targets.scrub(old[name])) != old[name]}

    def rows(self, project: Project) -> QuerySet[Any]:
        (model,) = self.clears
        return model._default_manager.filter(project=project)

    def holds(self, targets: Targets, row: Any) -> int:
        return bool(self.scrubbed(targets, row))

    def erase(self, targets: Targets, row: Any) -> None:
        self.redact_row(row, **self.scrubbed(targets, row))


@eraser
class AuditEntries(Mentions):
    place = "audit entries"
    stage = Stage.LOGS
    clears = {AuditEntry: ("summary", "before", "after")}

    def rows(self, project: Project) -> QuerySet[AuditEntry]:
        return AuditEntry.of(project).exclude(operation=INGEST)
