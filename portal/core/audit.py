from typing import Any

from portal.core.actors import Actor
from portal.core.models import AuditEntry

# These write a row for each request, which would bury the rest, so lists show them only when asked.
INGEST, LEASING = "ingest_traces", "lease_review_items"


def audit(actor: Actor, operation: str, summary: str, *, before: Any = None, after: Any = None) -> None:
    AuditEntry(
        project=actor.project,
        operation=operation,
        origin=actor.origin,
        actor=actor.label,
        channel=actor.channel,
        summary=summary,
        before=before,
        after=after,
    ).save()
