"""Carries out erasures and retention. Each batch commits with its progress, so a crash loses only one."""

from collections import Counter
from typing import Any

from django.db import connection, transaction
from django.db.models import Max
from django.utils import timezone

from portal.core.background import one_turn, sweep, wake
from portal.core.models import Project
from portal.runs.erasure.erasers import SCAN_ERASERS, ScanEraser, erase_notes
from portal.runs.erasure.retention import expire_batch
from portal.runs.erasure.targets import LABEL, Targets
from portal.runs.erasure.tombstones import (
    EXPIRED_RUNS,
    RUNS_A_BATCH,
    clear_copies,
    lock_batch,
    make_tombstones,
    take_over_expired,
)
from portal.runs.models import Erasure, ErasureTarget, Retention, StoredRun, TallyNote
from portal.runs.tallies.tasks import tally_oldest

TALLIES, SEARCH_INDEX, LOG = "the overview's sums", "the search index", "the database's log"

PAGES_A_MERGE = 500
# Writers queue behind a checkpoint that waits for a reader, so it gives up soon and is tried again.
CHECKPOINT_TIMEOUT_MS = 500


@sweep
def resume_erasing() -> None:
    for pk in Erasure.across_projects.filter(finished_at=None).values_list("pk", flat=True):
        wake(erase, pk)
    for pk in Retention.across_projects.filter(due_at__lte=timezone.now()).values_list("project", flat=True):
        wake(expire, pk)


# Neither task wakes itself again, which leaves the project's lock to other writers until the next sweep.
def erase(erasure: int) -> None:
    targets = Targets(Erasure.across_projects.select_related("project").get(pk=erasure))
    for _ in one_turn(lambda: advance(targets)):
        pass


def expire(project: int) -> None:
    owner = Project.objects.get(pk=project)
    for _ in one_turn(lambda: expire_batch(owner)):
        pass


def place_reached(erasure: Erasure) -> str | None:
    if erasure.finished_at:
        return None
    places = [*(search.place for search in SCAN_ERASERS), TALLIES, SEARCH_INDEX, LOG]
    return next(place for place in places if place not in erasure.searched)


def advance(targets: Targets) -> bool:
    """Do one batch of the erasure. False when it is finished or has to wait."""
    erasure = targets.erasure
    with transaction.atomic():
        erasure.project.lock()
        erasure.refresh_from_db(fields=["searched", "cursor", "counts", "finished_at"])
        if not (place := place_reached(erasure)):
            return False
        if place != LOG:
            if not erase_waiting_runs(targets):
                _step(targets, place)
            erasure.save()
    # Neither of these can be done inside a transaction.
    if place == TALLIES:
        tally_oldest()
    elif place == LOG and truncate_write_ahead_log():
        Erasure.across_projects.filter(pk=erasure.pk, finished_at=None).update(finished_at=timezone.now())
    return place != LOG


def erase_waiting_runs(targets: Targets) -> bool:
    """Turn the next batch of the erasure's runs into tombstones. False if none is left."""
    erasure, project = targets.erasure, targets.project
    waiting = dict(erasure.targets.filter(waiting=True).values_list("pk", "name")[:RUNS_A_BATCH])
    if not waiting:
        return False
    runs = StoredRun.of(project).filter(run_id__in=waiting.values())
    batch = lock_batch(project, erasure, runs)
    _count(erasure, clear_copies(batch) + erase_notes(project, runs))
    make_tombstones(batch)
    _count(erasure, Counter({EXPIRED_RUNS: take_over_expired(erasure, runs)}))
    ErasureTarget.objects.filter(pk__in=waiting).update(waiting=False)
    targets.add(LABEL, batch.aliases)
    targets.save()
    return True


def _step(targets: Targets, place: str) -> None:
    erasure = targets.erasure
    if place == TALLIES:
        # The tallies still hold the old conversation ids until this erasure's changes have been tallied.
        notes = TallyNote.of(targets.project)
        erasure.cursor = erasure.cursor or notes.aggregate(last=Max("pk", default=0))["last"]
        more = notes.filter(pk__lte=erasure.cursor).exists()
    elif place == SEARCH_INDEX:
        erasure.targets.all().delete()
        more, erasure.cursor = merge_search_index(begin=not erasure.cursor), 1
    else:
        more = _scan_batch(targets, next(search for search in SCAN_ERASERS if search.place == place))
    if not more:
        erasure.searched, erasure.cursor = [*erasure.searched, place], 0


def _scan_batch(targets: Targets, search: ScanEraser[Any]) -> bool:
    erasure = targets.erasure
    targets.load()
    rows = search.after(targets.project, erasure.cursor)
    for row in rows:
        if count := search.holds(targets, row):
            search.erase(targets, row)
            _count(erasure, Counter({search.place: count}))
        erasure.cursor = row.pk
    targets.save()
    return len(rows) == search.rows_a_batch


def _count(erasure: Erasure, more: Counter[str]) -> None:
    erasure.counts = dict(Counter(erasure.counts) + more)


def merge_search_index(begin: bool) -> bool:
    """Merge some of SQLite's search index, which keeps deleted words until then. False when done.

    PostgreSQL leaves this, and its log, to its own vacuum.
    """
    if connection.vendor != "sqlite":
        return False
    before = connection.connection.total_changes
    with connection.cursor() as cursor:
        # A negative number starts a merge of every part, and a positive one goes on with it.
        pages = -PAGES_A_MERGE if begin else PAGES_A_MERGE
        cursor.execute("INSERT INTO runs_search (runs_search, rank) VALUES ('merge', %s)", [pages])
    return bool(connection.connection.total_changes - before > 1)


def truncate_write_ahead_log() -> bool:
    """Empty SQLite's log, which holds pages as they were before. False if a reader still needs them."""
    if connection.vendor != "sqlite":
        return True
    with connection.cursor() as cursor:
        (usual,) = cursor.execute("PRAGMA busy_timeout").fetchone()
        cursor.execute(f"PRAGMA busy_timeout={CHECKPOINT_TIMEOUT_MS}")
        try:
            busy, _, _ = cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
        finally:
            cursor.execute(f"PRAGMA busy_timeout={usual}")
    return not busy
