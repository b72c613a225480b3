"""Keeps `conversation_id` right for runs that have no session id, in whatever order they arrive."""

from django.db import transaction

from portal.core.models import Project
from portal.runs.models import StoredRun
from portal.traces.conversations import Turn, stitch

_TURN_COLUMNS = (
    "run_id",
    "session_id",
    "user_id",
    "occurred_at",
    "time_recorded",
    "conversation_id",
    "thread_family",
    "thread_history",
    "thread_transcript",
)


def restitch(project: Project, families: set[int]) -> None:
    """Call after the runs are committed: of two requests at once, the later then sees both."""
    runs = StoredRun.production(project)
    continuing = runs.filter(thread_family__in=families, session_id=None, thread_history__isnull=False)
    affected = list(continuing.values_list("thread_family", flat=True).distinct())
    if not affected:
        return
    with transaction.atomic():
        project.lock()
        family = runs.filter(thread_family__in=affected).only(*_TURN_COLUMNS)
        rows = list(family.select_for_update(no_key=True).order_by("run_id"))
        conversations = stitch(map(_turn, rows))
        moved = [row for row in rows if row.conversation_id != conversations[row.run_id]]
        for row in moved:
            row.conversation_id = conversations[row.run_id]
        runs.bulk_update(moved, ["conversation_id"], batch_size=200)


def _turn(row: StoredRun) -> Turn:
    return Turn(
        run_id=row.run_id,
        session_id=row.session_id,
        user_id=row.user_id,
        occurred_at=row.occurred_at if row.time_recorded else None,
        thread=row.thread,
    )
