"""Numbers runs in the order in which they stop growing, so that a sampling rule's cursor misses none.

A time cannot be that cursor, because a run can be backdated and a slow request can commit behind it.
"""

from datetime import datetime, timedelta

from django.conf import settings
from django.db.models import Exists, Max, OuterRef, Q
from django.utils import timezone

from portal.core.models import Project
from portal.runs.models import ROOT_SPAN_TIMEOUT, StoredRun, UnindexedRun

RUNS_A_SETTLED_BATCH = 2000


def quiet_period() -> timedelta:
    """How long a run must go without new spans before it counts as settled."""
    return timedelta(seconds=settings.QUIET_SECONDS)


def settle_batch(project: Project, since: datetime, after_batch: int) -> bool:
    """Give the next batch number to runs that grew after `since` and are now quiet. False if there are none.

    The caller holds the project's lock.
    """
    now, runs = timezone.now(), StoredRun.of(project)
    root_overdue = Q(occurred_at__lte=now - ROOT_SPAN_TIMEOUT) | Q(grew_at__lte=now - ROOT_SPAN_TIMEOUT)
    ready = runs.filter(
        Q(has_root=True) | root_overdue,
        # They must be indexed, so that a filter on text can see them.
        ~Exists(UnindexedRun.across_projects.filter(run=OuterRef("pk"))),
        settled_batch=None,
        grew_at__range=(since, now - quiet_period()),
    )
    # A run that ingest has locked is growing.
    locked = ready.select_for_update(no_key=True, skip_locked=True)
    # Order as the index does, with its null column, or PostgreSQL sorts the whole backlog for each batch.
    pks = list(
        locked.order_by("settled_batch", "grew_at").values_list("pk", flat=True)[:RUNS_A_SETTLED_BATCH]
    )
    if pks:
        # The newest batch is gone if all of its runs grew again, and a reader may have passed its number.
        last = max(after_batch, runs.aggregate(last=Max("settled_batch", default=0))["last"])
        runs.filter(pk__in=pks).update(settled_batch=last + 1)
    return bool(pks)
