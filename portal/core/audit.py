from typing import Any

from portal.core.actors import Actor
from portal.core.models import AuditEntry

# Ingest writes one row a request, which would bury the rest, so lists show these only when asked.
INGEST = "ingest_traces"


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
