"""The blind labels by which a release gate corrects a pass rate."""

from collections.abc import Sequence

from annotations.filling import population
from annotations.lookups import queues_of
from annotations.models import QueueItem
from annotations.questions import as_passed
from evals.models import EvaluatorVersion
from evals.results.freshness import NEWEST
from evals.scoring.gates.evidence import Reading
from evals.scoring.kinds import SubjectKind
from portal.core.actors import Actor
from portal.core.bulk import in_batches


def label_from_audit(actor: Actor, version: EvaluatorVersion, readings: Sequence[Reading]) -> str | None:
    """From the newest audit that could have drawn each of these results.

    Only then is the part of its sample that falls among them a random sample of them.
    """
    scored = [each for each in readings if each.value is not None]
    by_ref = {each.conversation_id or each.run_id: each for each in scored}
    kind = SubjectKind.CONVERSATION if any(each.conversation_id for each in scored) else SubjectKind.RUN
    for audit in queues_of(actor.project).filter(audited=version, subject_kind=kind).order_by("-pk"):
        # A result that has replaced another was in no draw, and may have read more than people did.
        standing = population(audit).filter(NEWEST)
        drawable = sum(standing.filter(subject_ref__in=refs).count() for refs in in_batches(by_ref))
        if not by_ref or drawable < len(by_ref):
            continue
        metric = audit.rubric.asked[0].metric_name
        for ref, final in QueueItem.across_projects.filter(queue=audit).values_list(
            "subject_ref", "blind_final"
        ):
            if reading := by_ref.get(ref):
                reading.sampled, reading.human = True, as_passed(final.get(metric))
        return str(audit.queue_id)
    return None
