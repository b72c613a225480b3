"""The workers' side of a backfill: claim a batch, score it, and record its counts on the batch."""

from dataclasses import replace
from functools import partial
from typing import Any

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from evals.backfills.queries import BatchCause
from evals.budgets.calls import judge_in_background
from evals.budgets.pauses import PAUSED
from evals.models import BackfillBatch
from evals.results.storage import Requester, score_in_background, scored_refs, store_outcomes
from evals.results.subjects import Subject, load_subjects
from evals.scoring.kinds import SubjectKind
from evals.scoring.scorer import Expectation, Score
from portal.core.background import Leases, one_turn, sweep, wake_workers

# The leases are never renewed. If one runs out, no harm is done: a free batch that is scored twice is stored
# once, and a worker that takes a judge's batch during its call sees that call in the ledger and waits.
BATCH_LEASES = Leases(BackfillBatch.objects.filter(finished_at=None), counter="attempts", most_claims=5)
VANISHED = "It was erased, or late spans joined it to another conversation. Backfill again."


@sweep
def wake_scorers() -> None:
    wake_workers(score_batches, _claimable(paid=False))
    wake_workers(judge_batches, _claimable(paid=True))


def score_batches(worker: int) -> None:
    for batch in one_turn(partial(_claim, paid=False)):
        _score(batch)
    wake_scorers()


def judge_batches(worker: int) -> None:
    for batch in one_turn(partial(_claim, paid=True)):
        _judge(batch)
    wake_scorers()


def _claimable(paid: bool) -> QuerySet[BackfillBatch]:
    return BATCH_LEASES.claimable().filter(paid=paid)


def _claim(paid: bool) -> BackfillBatch | None:
    while batch := BATCH_LEASES.claim(_claimable(paid).order_by("pk")):
        if not BATCH_LEASES.is_exhausted(batch):
            return batch
        times = BATCH_LEASES.most_claims
        refusal = f"Scoring failed {times} times. See the worker's log, then backfill again."
        _finish(batch, refused=len(batch.subject_refs), refusal=refusal)
    return None


def _expected(batch: BackfillBatch) -> dict[str, Expectation]:
    return {ref: Expectation(**parts) for ref, parts in (batch.expectations or {}).items()}


def _subjects(batch: BackfillBatch, refs: list[str]) -> list[Subject]:
    backfill, expected = batch.backfill, _expected(batch)
    subjects = load_subjects(backfill.project, SubjectKind(backfill.subject_kind), refs)
    return [replace(subject, expected=expected.get(subject.ref)) for subject in subjects]


def _score(batch: BackfillBatch) -> None:
    backfill, refs = batch.backfill, batch.subject_refs
    version, kind = backfill.evaluator, SubjectKind(backfill.subject_kind)
    digests = dict.fromkeys(refs, "") | {ref: each.digest for ref, each in _expected(batch).items()}
    reused = scored_refs(version, kind, digests, backfill.rescore)
    subjects = _subjects(batch, [ref for ref in refs if ref not in reused])
    outcomes = score_in_background(version, subjects)
    vanished = len(refs) - len(reused) - len(subjects)
    with transaction.atomic():
        store_outcomes(version, subjects, outcomes, Requester(backfill.origin, backfill.requested_by))
        stored = BackfillBatch.objects.filter(pk=batch.pk).select_for_update().values_list("expectations")
        if batch.expectations and stored.first() != (batch.expectations,):
            # A case was erased meanwhile, and a check would quote it. The batch is taken again later.
            transaction.set_rollback(True)
            return
        # A subject whose stale result could not be replaced does not count as scored.
        pairs = zip(subjects, outcomes, strict=True)
        tried = {each.ref: each.expectation for each, outcome in pairs if isinstance(outcome, Score)}
        scored = len(reused) + len(scored_refs(version, kind, tried))
        _finish(
            batch,
            scored=scored,
            reused=len(reused),
            unmeasurable=len(refs) - scored - vanished,
            refused=vanished,
            refusal=VANISHED if vanished else None,
        )


def _judge(batch: BackfillBatch) -> None:
    backfill = batch.backfill
    subjects = _subjects(batch, batch.subject_refs)
    if not subjects:
        _finish(batch, refused=len(batch.subject_refs), refusal=VANISHED)
        return
    requester = Requester(backfill.origin, backfill.requested_by)
    row = BackfillBatch.objects.filter(pk=batch.pk)
    unfinished = row.filter(finished_at=None)
    asked_at = backfill.retried_at or backfill.created_at
    outcome = judge_in_background(
        backfill.evaluator, subjects[0], requester, asked_at, unfinished.exists, backfill.rescore, asked_at
    )
    cause = BatchCause(
        outcome.code, outcome.pause.sentences if outcome.pause else [str(outcome.message)]
    ).stored
    if outcome.state == "scored":
        # This holds even if the backfill was cancelled during the call, because the result is stored.
        counts = {"scored": 1, "reused": 0, "unmeasurable": 0, "refused": 0}
        row.update(finished_at=timezone.now(), subject_refs=[], expectations=None, refusal=None, **counts)
    elif outcome.state == "reused":
        _finish(batch, scored=1, reused=1)
    # A call that was lost with its worker says nothing about the subject, so it counts as refused.
    elif outcome.state == "refused" or (outcome.state, outcome.code) == ("failed", "attempt_consumed"):
        unfinished.update(finished_at=timezone.now(), refused=1, refusal=cause)
    elif outcome.state == "failed":
        unfinished.update(finished_at=timezone.now(), unmeasurable=1, failure=cause)
    elif outcome.state == "unmeasurable":
        _finish(batch, unmeasurable=1)
    else:
        BATCH_LEASES.release(batch, outcome.until)
        if outcome.code == PAUSED and outcome.until:
            # Postpone the other batches too, or each would be loaded only to meet the same pause.
            _claimable(paid=True).filter(backfill=backfill).update(leased_until=outcome.until)


def _finish(batch: BackfillBatch, **outcome: Any) -> None:
    unfinished = BackfillBatch.objects.filter(pk=batch.pk, finished_at=None)
    unfinished.update(finished_at=timezone.now(), subject_refs=[], expectations=None, **outcome)
