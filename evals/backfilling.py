from uuid import UUID

from django.utils import timezone

from evals.models import Backfill, BackfillBatch, EvaluatorVersion
from evals.scoring.kinds import SubjectKind
from evals.subjects import matching_refs
from evals.tasks.backfills import wake_scorers
from portal.core.actors import Actor
from portal.core.models import Project
from portal.runs.filters import RunSelection

SUBJECTS_A_BATCH = {SubjectKind.RUN: 500, SubjectKind.CONVERSATION: 100}


def start_backfill(
    actor: Actor, version: EvaluatorVersion, kind: SubjectKind, wanted: RunSelection
) -> Backfill:
    """Fixes the subjects now, so that the total and the progress mean something."""
    refs, size = matching_refs(actor, kind, wanted), 1 if version.is_paid else SUBJECTS_A_BATCH[kind]
    backfill = Backfill(
        project=actor.project,
        evaluator=version,
        subject_kind=kind.value,
        filter=wanted.model_dump(mode="json", exclude_none=True),
        total=len(refs),
        origin=actor.origin,
        requested_by=actor.label,
    )
    backfill.save()
    BackfillBatch.objects.bulk_create(
        BackfillBatch(backfill=backfill, paid=version.is_paid, subject_refs=refs[start : start + size])
        for start in range(0, len(refs), size)
    )
    wake_scorers()
    return backfill


def cancel_backfill(project: Project, backfill_id: UUID) -> None:
    open_ones = BackfillBatch.objects.filter(
        backfill__project=project, backfill__backfill_id=backfill_id, finished_at=None
    )
    ended = {"finished_at": timezone.now(), "refusal": "The backfill was cancelled.", "subject_refs": []}
    open_ones.filter(paid=True).update(refused=1, **ended)
    for batch in open_ones.all():
        open_ones.filter(pk=batch.pk).update(refused=len(batch.subject_refs), **ended)
