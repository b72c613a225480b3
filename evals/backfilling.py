from collections.abc import Sequence
from dataclasses import asdict
from typing import Any
from uuid import UUID

from django.utils import timezone

from evals.models import Backfill, BackfillBatch, EvaluatorVersion
from evals.scoring.expectation import Expectation
from evals.scoring.kinds import SubjectKind
from evals.subjects import matching_refs
from evals.tasks.backfills import wake_scorers
from portal.core.actors import Actor
from portal.core.models import Project
from portal.runs.filters import RunSelection

SUBJECTS_A_BATCH = {SubjectKind.RUN: 500, SubjectKind.CONVERSATION: 100}

# Each subject's id, with what its case expects if the evaluator refers to one.
Wanted = Sequence[tuple[str, Expectation | None]]


def start_backfill(
    actor: Actor, version: EvaluatorVersion, kind: SubjectKind, wanted: RunSelection, rescore: bool = False
) -> Backfill:
    """Fixes the subjects now, so that the total and the progress mean something."""
    subjects = [(ref, None) for ref in matching_refs(actor, kind, wanted)]
    chosen_by = wanted.model_dump(mode="json", exclude_none=True)
    return queue_backfill(actor, version, kind, chosen_by, subjects, rescore)


def queue_backfill(
    actor: Actor,
    version: EvaluatorVersion,
    kind: SubjectKind,
    chosen_by: dict[str, Any],
    subjects: Wanted,
    rescore: bool = False,
) -> Backfill:
    backfill = Backfill(
        project=actor.project,
        evaluator=version,
        subject_kind=kind.value,
        filter=chosen_by,
        rescore=rescore,
        total=len(subjects),
        origin=actor.origin,
        requested_by=actor.label,
    )
    backfill.save()
    batches = (
        BackfillBatch(
            backfill=backfill,
            paid=version.is_paid,
            subject_refs=list(batch),
            expectations={ref: asdict(expected) for ref, expected in batch.items() if expected} or None,
        )
        for batch in _batches(subjects, 1 if version.is_paid else SUBJECTS_A_BATCH[kind])
    )
    BackfillBatch.objects.bulk_create(batches, batch_size=500)
    wake_scorers()
    return backfill


def _batches(subjects: Wanted, size: int) -> list[dict[str, Expectation | None]]:
    """A subject that comes with two expectations is in two batches."""
    batches: list[dict[str, Expectation | None]] = []
    for ref, expected in subjects:
        if not batches or len(batches[-1]) == size or ref in batches[-1]:
            batches.append({})
        batches[-1][ref] = expected
    return batches


def cancel_backfill(project: Project, backfill_id: UUID, why: str = "The backfill was cancelled.") -> None:
    open_ones = BackfillBatch.objects.filter(
        backfill__project=project, backfill__backfill_id=backfill_id, finished_at=None
    )
    ended = {"finished_at": timezone.now(), "refusal": why, "subject_refs": []}
    open_ones.filter(paid=True).update(refused=1, **ended)
    for batch in open_ones.all():
        open_ones.filter(pk=batch.pk).update(refused=len(batch.subject_refs), **ended)
