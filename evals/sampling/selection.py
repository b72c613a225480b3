"""Which subjects a rule picks. Each pick becomes a queued job, which is not yet charged to anyone."""

import hashlib
from uuid import UUID

from django.db.models import Max, QuerySet
from django.utils import timezone

from evals.measuring import scored_refs
from evals.models import Job, SamplingRule
from evals.sampling.rows import requeue
from evals.sampling.slots import slot_of
from evals.scoring.kinds import SubjectKind
from evals.subjects import matching_runs, ref_column
from portal.core.actors import operator_actor
from portal.core.registry.tokens import digest
from portal.runs.filters import RunFilter
from portal.runs.models import StoredRun
from portal.runs.settled_runs import RUNS_A_BATCH

# A trace with this attribute is a replay trial and no production run.
TRIAL_ATTRIBUTE = "replayproof.trial"


def is_picked(rule_id: UUID, subject_ref: str, rate: float) -> bool:
    """Stable: a subject has one draw for each rule, and a higher rate keeps all that a lower one picked."""
    draw = hashlib.sha256(rule_id.bytes + subject_ref.encode()).digest()
    return int.from_bytes(draw[:8]) < rate * 2**64


def eligible_runs(rule: SamplingRule) -> QuerySet[StoredRun]:
    wanted = RunFilter.model_validate(rule.filter)
    runs = matching_runs(operator_actor(rule.project), SubjectKind(rule.subject_kind), wanted)
    return runs.filter(replay_id=None).exclude(attributes__has_key=TRIAL_ATTRIBUTE)


def picks(rule: SamplingRule, runs: QuerySet[StoredRun]) -> list[str]:
    refs = dict.fromkeys(
        runs.order_by("occurred_at", "pk").values_list(ref_column(rule.subject_kind), flat=True)
    )
    return [ref for ref in refs if is_picked(rule.rule_id, ref, rule.sampling_rate)]


def queue_next_batch(rule: SamplingRule) -> bool:
    """False when the rule has seen every settled run. The caller holds the project's lock."""
    unseen = {"settled_batch__gt": rule.seen_batch, "grew_at__gte": rule.since}
    # Many small batches at once, or a new rule would take an hour to get through a day of them.
    runs = StoredRun.of(rule.project).filter(**unseen).order_by("settled_batch")[:RUNS_A_BATCH]
    last = runs.aggregate(last=Max("settled_batch"))["last"]
    if last is None:
        return False
    _queue(rule, picks(rule, eligible_runs(rule).filter(**unseen, settled_batch__lte=last)))
    rule.seen_batch = last
    rule.save(update_fields=["seen_batch"])
    return True


def already_scored(rule: SamplingRule, refs: list[str]) -> set[str]:
    """A free rule scores a stale subject again. A judge is asked again only on request."""
    free = not rule.evaluator.is_paid
    return scored_refs(rule.evaluator, rule.subject_kind, dict.fromkeys(refs, ""), rescore=free)


def _queue(rule: SamplingRule, refs: list[str]) -> None:
    scored = already_scored(rule, refs)
    due = slot_of(timezone.now())
    jobs = [
        Job(
            project_id=rule.project_id,
            rule=rule,
            evaluator_id=rule.evaluator_id,
            subject_kind=rule.subject_kind,
            subject_ref=ref,
            work_id=digest(rule.evaluator_id, rule.subject_kind, ref),
            next_attempt_at=due,
        )
        for ref in refs
        if ref not in scored
    ]
    Job.across_projects.bulk_create(jobs, ignore_conflicts=True)
    # The run has grown, or the rule is back on. Such a job keeps any admission that it had.
    ended = [Job.Status.UNMEASURABLE, Job.Status.CANCELLED]
    if not rule.evaluator.is_paid:
        ended.append(Job.Status.DONE)
    requeue(
        Job.across_projects.filter(work_id__in=[job.work_id for job in jobs], rule=rule, status__in=ended)
    )
