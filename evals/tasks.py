import time
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.db import transaction
from django.db.models import F, QuerySet
from django.utils import timezone

from evals.measuring import IN_FLIGHT, Requester, score, store, stored_results
from evals.models import BackfillBatch
from evals.scoring.kinds import SubjectKind
from evals.subjects import load_subjects
from portal.core.background import sweep, wake

# Shorter than a task's timeout, which is harmless: a free batch that is scored twice is stored once.
LEASE = timedelta(seconds=30)
MOST_ATTEMPTS = 5
# A task takes further batches for this long, then lets other work have the worker.
TURN_SECONDS = 2


@sweep
def wake_scorers() -> None:
    for lane in range(_claimable()[: settings.Q_CLUSTER["workers"]].count()):
        wake(score_batches, lane)


def score_batches(lane: int) -> None:
    """`lane` only tells apart the wake-ups, so that each worker gets one."""
    turn_ends = time.monotonic() + TURN_SECONDS
    while time.monotonic() < turn_ends and (batch := _claim()):
        if batch.attempts > MOST_ATTEMPTS:
            refusal = f"Scoring failed {MOST_ATTEMPTS} times. See the worker's log, then backfill again."
            _finish(batch, refused=len(batch.subject_refs), refusal=refusal)
        else:
            _score(batch)
    wake_scorers()


def _claimable() -> QuerySet[BackfillBatch]:
    return BackfillBatch.objects.filter(finished_at=None, leased_until__lte=timezone.now())


def _claim() -> BackfillBatch | None:
    while pk := _claimable().order_by("pk").values_list("pk", flat=True).first():
        if _claimable().filter(pk=pk).update(leased_until=timezone.now() + LEASE, attempts=F("attempts") + 1):
            return BackfillBatch.objects.select_related("backfill__project", "backfill__evaluator").get(pk=pk)
    return None


def _score(batch: BackfillBatch) -> None:
    backfill, refs = batch.backfill, batch.subject_refs
    version, kind = backfill.evaluator, SubjectKind(backfill.subject_kind)
    results = stored_results(version, kind, refs)
    reused = set(results.values_list("subject_ref", flat=True))
    subjects = load_subjects(backfill.project, kind, [ref for ref in refs if ref not in reused])
    # A result is for good, so none is given unseen to half a run.
    scores = zip(subjects, score(version, subjects), strict=True)
    outcomes = [IN_FLIGHT if subject.in_flight else outcome for subject, outcome in scores]
    vanished = len(refs) - len(reused) - len(subjects)
    with transaction.atomic():
        store(version, subjects, outcomes, Requester(backfill.origin, backfill.requested_by))
        scored = len(reused) + results.filter(subject_ref__in=[each.ref for each in subjects]).count()
        _finish(
            batch,
            scored=scored,
            reused=len(reused),
            unmeasurable=len(refs) - scored - vanished,
            refused=vanished,
            refusal="Late spans joined it to another conversation. Backfill again." if vanished else None,
        )


def _finish(batch: BackfillBatch, **outcome: Any) -> None:
    unfinished = BackfillBatch.objects.filter(pk=batch.pk, finished_at=None)
    unfinished.update(finished_at=timezone.now(), subject_refs=[], **outcome)
