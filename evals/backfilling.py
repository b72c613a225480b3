from evals.models import Backfill, BackfillBatch, EvaluatorVersion
from evals.scoring.kinds import SubjectKind
from evals.subjects import matching_refs
from evals.tasks import wake_scorers
from portal.core.actors import Actor
from portal.runs.filters import RunSelection

SUBJECTS_A_BATCH = {SubjectKind.RUN: 500, SubjectKind.CONVERSATION: 100}


def start_backfill(
    actor: Actor, version: EvaluatorVersion, kind: SubjectKind, wanted: RunSelection
) -> Backfill:
    """Fixes the subjects now, so that the total and the progress mean something."""
    refs, size = matching_refs(actor.project, kind, wanted), SUBJECTS_A_BATCH[kind]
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
        BackfillBatch(backfill=backfill, subject_refs=refs[start : start + size])
        for start in range(0, len(refs), size)
    )
    wake_scorers()
    return backfill
