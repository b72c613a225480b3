"""The operation that lists the audit log."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel, Field

from portal.core.actors import Actor
from portal.core.audit.log import INGEST, LEASING
from portal.core.models import AuditEntry
from portal.core.pagination import Paged, Pagination, page_of
from portal.core.registry.arguments import Window
from portal.core.registry.operation import OPERATIONS, ForAdmins, FromRow, Read, Write, register


class AuditView(FromRow):
    at: datetime
    operation: str
    origin: str
    actor: str
    channel: str
    summary: str
    before: dict[str, Any] | None
    after: dict[str, Any] | None


class AuditQuery(Window, Paged):
    operation: str | None = Field(
        None,
        max_length=64,
        description=f"Only this operation. `{INGEST}` and `{LEASING}` show only when named.",
    )


class AuditEntryList(BaseModel):
    entries: list[AuditView]
    pagination: Pagination


@register
class ListAuditEntries(ForAdmins, Read[AuditQuery, AuditEntryList]):
    """List who changed what, newest first."""

    name = "list_audit_entries"
    route = "/audit-entries"
    command = "audit list"
    columns = ("at", "actor", "channel", "summary")

    def read(self, actor: Actor, arguments: AuditQuery) -> AuditEntryList:
        entries = AuditEntry.of(actor.project).filter(**arguments.lookups("at"))
        if arguments.operation:
            entries = entries.filter(operation=arguments.operation)
        else:
            entries = entries.exclude(operation__in=[INGEST, LEASING])
        rows, pagination = page_of(entries, actor, arguments)
        views = [AuditView.model_validate(row) for row in rows]
        for view in views:
            if isinstance(operation := OPERATIONS.get(view.operation), Write):
                view.summary = operation.summary_for(actor, view.summary)
        return AuditEntryList(entries=views, pagination=pagination)
