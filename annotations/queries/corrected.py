from uuid import UUID

from django.db.models import Count, Q, QuerySet
from pydantic import Field

from annotations.filling import OF_PRODUCTION, population
from annotations.lookups import queues_of
from annotations.models import Queue, QueueItem
from annotations.queries.calibration import READING
from annotations.questions import as_passed
from annotations.schemas.figures import CorrectedRate, Figure
from annotations.verdicts import beside
from evals.evaluators.queries import find_version
from evals.evaluators.schemas import EvaluatorRef
from evals.models import Result
from evals.results.subjects import counted
from portal.core.actors import Actor
from portal.core.registry.operation import Read, register
from portal.stats.agreement import Confusion
from portal.stats.correction import FEWEST_LABELS, corrected_rate, labels_for_width
from portal.stats.intervals import clustered_mean
from replayproof.common.refusals import not_found

USUAL_WIDTH = 0.1
UNSETTLED = (QueueItem.Status.OPEN, QueueItem.Status.DISPUTED)


def audit_outcome(audit: Queue, width: float = USUAL_WIDTH) -> CorrectedRate:
    assert audit.audited
    judged, metric = population(audit), audit.rubric.asked[0].metric_name
    whole = judged.aggregate(count=Count("pk"), passed=Count("pk", filter=Q(numeric_value=1)))
    items = list(
        QueueItem.across_projects.filter(queue=audit).values_list("subject_ref", "status", "blind_final")
    )
    said = {(audit.subject_kind, ref): as_passed(final.get(metric)) for ref, _, final in items}
    verdicts = {key: passed for key, passed in said.items() if passed is not None}
    labelled = Confusion.of((human, judge) for _, human, judge in beside(judged, verdicts))
    rest = whole["passed"] - labelled.both_pass - labelled.judge_only, whole["count"] - labelled.count
    awaiting = sum(
        not audit.closed_at and status in UNSETTLED and (audit.subject_kind, ref) not in verdicts
        for ref, status, _ in items
    )
    corrected, about = corrected_rate(labelled, *rest), counted(whole["count"], audit.subject_kind)
    return CorrectedRate(
        evaluator=EvaluatorRef.model_validate(audit.audited.ref),
        status="ready" if corrected else "too_few_labels",
        explanation=f"What people would pass of {about}, from {labelled.count:,} random, blind labels."
        if corrected
        else f"The audit has {labelled.count:,} blind label(s), and a corrected rate needs {FEWEST_LABELS}.",
        queue_id=audit.queue_id,
        sampled_at=audit.created_at,
        raw=_raw_rate(judged),
        corrected=Figure(value=corrected.rate, interval=corrected.interval, count=labelled.count)
        if corrected
        else None,
        labels=labelled.count,
        awaiting=awaiting,
        left_out=len(items) - labelled.count - awaiting,
        width=width,
        more_labels=labels_for_width(labelled, *rest, width) if corrected else None,
    )


def _raw_rate(judged: QuerySet[Result]) -> Figure | None:
    """Clustered by conversation, as on the overview."""
    clusters = judged.values_list("run__conversation_id").annotate(
        passed=Count("pk", filter=Q(numeric_value=1)), count=Count("pk")
    )
    rate = clustered_mean([(passed, count) for _, passed, count in clusters])
    return Figure(value=rate.mean, interval=rate.interval, count=rate.count) if rate else None


class RateQuery(EvaluatorRef):
    queue_id: UUID | None = Field(None, description="An audit of it. By default, the latest of production.")
    width: float = Field(USUAL_WIDTH, ge=0.005, le=1, description="0.1 is about five points either way.")


@register
class GetCorrectedRate(Read[RateQuery, CorrectedRate]):
    """Read a version's pass rate as corrected by a blind audit, and how many more labels would narrow it."""

    name = "get_corrected_rate"
    route = "/evaluation/evaluators/{evaluator_id}/versions/{version}/corrected-rate"
    command = "review corrected-rate"
    scopes = READING
    input = RateQuery
    output = CorrectedRate

    def read(self, actor: Actor, arguments: RateQuery) -> CorrectedRate:
        version = find_version(actor.project, arguments.evaluator_id, arguments.version)
        audits = queues_of(actor.project).filter(
            Q(queue_id=arguments.queue_id) if arguments.queue_id else OF_PRODUCTION, audited=version
        )
        if audit := audits.order_by("pk").last():
            return audit_outcome(audit, arguments.width)
        if arguments.queue_id:
            raise not_found("such audit of this version", "List the queues to find it.")
        explanation = (
            "Only labels on a random, blind sample can correct the rate. Start an audit of this version."
        )
        given = {
            "evaluator": version.ref,
            "status": "no_audit",
            "explanation": explanation,
            "width": arguments.width,
        }
        return CorrectedRate.model_validate(given)
