"""The background task that adds new and grown runs to the search index."""

from datetime import timedelta

from django.core.cache import cache
from django.db import transaction
from django.utils import timezone

from portal.core.background import sweep, wake
from portal.runs.ingest import summarise_again
from portal.runs.models import SearchEntry, StoredRun, UnindexedRun
from portal.runs.search import run_terms
from portal.runs.storage import load_runs
from portal.traces.containers.transcripts import SPAN_NAME as TRANSCRIPT

RUNS_A_TASK = 300
LONGEST_TASK_SECONDS = 20
PAUSE_AFTER_INGEST = timedelta(seconds=0.5)
LONGEST_WAIT = timedelta(seconds=10)


def index_runs() -> None:
    # A second worker would only index the same runs again.
    if cache.add("indexing", True, LONGEST_TASK_SECONDS):
        try:
            _index_oldest()
        finally:
            cache.delete("indexing")
        resume_indexing()


def _index_oldest() -> None:
    waiting = dict(UnindexedRun.across_projects.order_by("pk").values_list("pk", "run_id")[:RUNS_A_TASK])
    if not waiting:
        return
    runs = StoredRun.across_projects.filter(pk__in=set(waiting.values()), erased_at=None)
    rows = list(runs.only("run_id", "revision", "span_bytes", "name", "tool_list", "unrecorded_calls"))
    terms = {}
    for row, run in zip(rows, load_runs(rows), strict=True):
        # Release 0.1.0 overlooked some tool calls. Migrations send those runs through here again.
        lost_calls = row.name == TRANSCRIPT and StoredRun.columns_for(run)["tool_list"] != row.tool_list
        if lost_calls or run.unrecorded_calls != row.unrecorded_calls:
            summarise_again(row, run)
        terms[row.pk, row.revision] = run_terms(run)
    with transaction.atomic():
        # A run that has grown meanwhile is marked as unindexed again, and must not get these older terms.
        current = runs.select_for_update(no_key=True).order_by("run_id", "pk").values_list("pk", "revision")
        SearchEntry.objects.bulk_create(
            [SearchEntry(run_id=key[0], terms=terms[key]) for key in current if key in terms],
            update_conflicts=True,
            unique_fields=["run"],
            update_fields=["terms"],
        )
        UnindexedRun.across_projects.filter(pk__in=list(waiting)).delete()


@sweep
def resume_indexing() -> None:
    """Wake the indexer once spans stop arriving for a moment, or once a run has waited too long."""
    arrivals = UnindexedRun.across_projects.order_by("pk").values_list("noted_at", flat=True)
    oldest, newest, now = arrivals.first(), arrivals.last(), timezone.now()
    if oldest and newest and (now - newest > PAUSE_AFTER_INGEST or now - oldest > LONGEST_WAIT):
        wake(index_runs)
