"""Expires old runs. A run's row is deleted, unless a score, a label or a trial needs it as a tombstone."""

from datetime import datetime, timedelta

from django.db import transaction
from django.db.models import PROTECT, Case, Count, ForeignObjectRel, Max, Min, Q, QuerySet, When
from django.db.models.functions import TruncHour
from django.utils import timezone

from portal.core.audit.log import INGEST, LEASING
from portal.core.models import AuditEntry, Project, Receipt
from portal.runs.erasure.erasers import (
    NOTES_A_BATCH,
    RUN_ERASERS,
    WHOLE_ROWS,
    Eraser,
    ErasureBatch,
    erase_notes,
)
from portal.runs.erasure.tombstones import (
    NEVER_SAMPLED,
    RUNS_A_BATCH,
    clear_copies,
    lock_batch,
    make_tombstones,
)
from portal.runs.models import ExpiredRuns, Retention, StoredRun, Tombstone
from portal.traces.run import RunStatus

BETWEEN_PASSES = timedelta(hours=1)
RECORDS_A_BATCH = 2000


def cutoff(days: int) -> datetime:
    return timezone.now() - timedelta(days=days)


def expired_runs(project: Project, days: int) -> QuerySet[StoredRun]:
    """Runs whose last span arrived too long ago. The times in a span are not used, as they can be wrong."""
    # Excluding this batch number lets the index skip tombstones without reading their rows.
    old = StoredRun.of(project).filter(grew_at__lt=cutoff(days)).exclude(settled_batch=NEVER_SAMPLED)
    return old.filter(erased_at=None)


@transaction.atomic
def expire_batch(project: Project) -> bool:
    """Expire one batch of runs, records or notes. False when nothing more is due."""
    project.lock()
    due = Retention.of(project).filter(due_at__lte=timezone.now())
    if not (retention := due.first()):
        return False
    if _expire_runs(project, retention.days) or _OldRecordEraser().expire(project, cutoff(retention.days)):
        return True
    tombstones = StoredRun.of(project).filter(Tombstone.by_retention())
    if retention.erase_notes and erase_notes(project, tombstones, NOTES_A_BATCH):
        return True
    due.update(caught_up_at=timezone.now(), due_at=timezone.now() + BETWEEN_PASSES)
    return False


def _expire_runs(project: Project, days: int) -> bool:
    if not (pks := list(expired_runs(project, days).values_list("pk", flat=True)[:RUNS_A_BATCH])):
        return False
    # The age is checked again under the lock, because a run may have grown meanwhile.
    batch = lock_batch(project, None, StoredRun.across_projects.filter(pk__in=pks, grew_at__lt=cutoff(days)))
    clear_copies(batch)
    pinned = {run_id for each in RUN_ERASERS for run_id in each.pins(batch)}
    loose = StoredRun.across_projects.filter(pk__in=set(batch.pks) - _referred_to(batch))
    _delete(project, loose.exclude(run_id__in=pinned), batch.unanswered)
    make_tombstones(batch)
    return True


def _delete(project: Project, runs: QuerySet[StoredRun], unanswered: frozenset[int]) -> None:
    """Delete the runs, and keep their counts by hour so that a gate knows that they are missing."""
    broken = Q(status=RunStatus.FAILED) | Q(pk__in=unanswered)
    failed = Case(When(broken, then=True), default=False)
    groups = runs.filter(replay_id=None).values(ended_badly=failed, hour=TruncHour("occurred_at"))
    ExpiredRuns.across_projects.bulk_create(
        ExpiredRuns(
            project=project,
            first_occurred_at=group["first"],
            last_occurred_at=group["last"],
            failed=group["ended_badly"],
            runs=group["runs"],
        )
        for group in groups.annotate(first=Min("occurred_at"), last=Max("occurred_at"), runs=Count("pk"))
    )
    runs.only("pk").delete()


def _referred_to(batch: ErasureBatch) -> set[int]:
    return {
        pk
        for link in StoredRun._meta.get_fields(include_hidden=True)
        if isinstance(link, ForeignObjectRel) and link.on_delete is PROTECT
        for pk in link.field.model._default_manager.filter(
            **{f"{link.field.name}__in": batch.pks}
        ).values_list(link.field.name, flat=True)
    }


class _OldRecordEraser(Eraser):
    """Deletes old receipts, which can quote runs, and the audit rows that every routine request writes."""

    clears = {Receipt: (WHOLE_ROWS,), AuditEntry: (WHOLE_ROWS,)}

    def expire(self, project: Project, before: datetime) -> bool:
        receipts = Receipt.of(project).filter(created_at__lt=before)
        routine = AuditEntry.of(project).filter(operation__in=[INGEST, LEASING], at__lt=before)
        for old in (receipts, routine):
            if pks := list(old.values_list("pk", flat=True)[:RECORDS_A_BATCH]):
                self.delete(old.model.across_projects.filter(pk__in=pks))
                return True
        return False
