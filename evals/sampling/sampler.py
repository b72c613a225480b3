"""Picks what a rule scores, and starts and charges its jobs. Callers hold the project's lock."""

import hashlib
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any
from uuid import UUID

from django.conf import settings
from django.db import transaction
from django.db.models import Max, Q, QuerySet
from django.db.models.functions import Least
from django.utils import timezone

from evals.budgets.judge_requests import current_refusal
from evals.budgets.limits import charge_allowance, read_allowance, this_period
from evals.budgets.pauses import PAUSED, current_pause
from evals.models import Job, SamplingRule
from evals.results.storage import scored_refs
from evals.results.subjects import matching_runs, ref_column
from evals.scoring.kinds import SubjectKind
from portal.core.actors import WORKSPACE, active_origins, operator_actor
from portal.core.limits import charge_writes, writes_left
from portal.core.registry.receipts import digest
from portal.runs.filters import RunFilter
from portal.runs.models import ROOT_SPAN_TIMEOUT, StoredRun
from portal.runs.settled_runs import RUNS_A_SETTLED_BATCH, quiet_period
from replayproof.common.refusals import Refusal

TRIAL_ATTRIBUTE = "replayproof.trial"
Status = Job.Status
# Some due jobs turn out not to be ready, so a tick reads more of them than it can start.
FEWEST_JOBS_READ = 1000
CHARGE_COLUMNS = (
    "admitted_at",
    "origin",
    "origin_name",
    "period",
    "admission_used",
    "admission_limit",
    "plan_revision",
)


def slot_of(time: datetime) -> datetime:
    seconds = settings.SAMPLER_SLOT_SECONDS
    return datetime.fromtimestamp(time.timestamp() // seconds * seconds, UTC)


def slot_after(time: datetime) -> datetime:
    return slot_of(time) + timedelta(seconds=settings.SAMPLER_SLOT_SECONDS)


def queue_next_batch(rule: SamplingRule) -> bool:
    """Queue jobs for the next runs that have stopped growing. False if the rule has seen them all."""
    unseen = {"settled_batch__gt": rule.seen_batch, "grew_at__gte": rule.since}
    # Take many small batches at once, or a new rule would need an hour to get through a day of them.
    runs = StoredRun.of(rule.project).filter(**unseen).order_by("settled_batch")[:RUNS_A_SETTLED_BATCH]
    last = runs.aggregate(last=Max("settled_batch"))["last"]
    if last is None:
        return False
    _queue_jobs(rule, picked_refs(rule, eligible_runs(rule).filter(**unseen, settled_batch__lte=last)))
    rule.seen_batch = last
    rule.save(update_fields=["seen_batch"])
    return True


def eligible_runs(rule: SamplingRule) -> QuerySet[StoredRun]:
    wanted = RunFilter.model_validate(rule.filter)
    runs = matching_runs(operator_actor(rule.project), SubjectKind(rule.subject_kind), wanted)
    return runs.filter(replay_id=None).exclude(attributes__has_key=TRIAL_ATTRIBUTE)


def picked_refs(rule: SamplingRule, runs: QuerySet[StoredRun]) -> list[str]:
    refs = dict.fromkeys(
        runs.order_by("occurred_at", "pk").values_list(ref_column(rule.subject_kind), flat=True)
    )
    return [ref for ref in refs if is_picked(rule.rule_id, ref, rule.sampling_rate)]


def is_picked(rule_id: UUID, subject_ref: str, rate: float) -> bool:
    """A subject gets one fixed draw for each rule, so a higher rate keeps all that a lower one picked."""
    draw = hashlib.sha256(rule_id.bytes + subject_ref.encode()).digest()
    return int.from_bytes(draw[:8]) < rate * 2**64


def already_scored(rule: SamplingRule, refs: list[str]) -> set[str]:
    """The subjects that need no job. A free rule scores a stale one again, but a judge does not."""
    free = not rule.evaluator.is_paid
    return scored_refs(rule.evaluator, rule.subject_kind, dict.fromkeys(refs, ""), rescore=free)


def _queue_jobs(rule: SamplingRule, refs: list[str]) -> None:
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
    # A job that ended is picked again if its run has grown or its rule is back on. It is not charged again.
    ended = [Status.UNMEASURABLE, Status.CANCELLED]
    if not rule.evaluator.is_paid:
        ended.append(Status.DONE)
    requeue_jobs(
        Job.across_projects.filter(work_id__in=[job.work_id for job in jobs], rule=rule, status__in=ended)
    )


def start_due_jobs(rule: SamplingRule, slot: datetime) -> None:
    own = Job.across_projects.filter(rule=rule)
    room = rule.per_tick_limit - own.filter(status=Status.RUNNING).count()
    due = own.filter(status__in=Job.PENDING, next_attempt_at__lte=slot).order_by("pk")
    if room <= 0 or not (jobs := _ready_jobs(rule, list(due[: max(room, FEWEST_JOBS_READ)]))):
        return
    _copy_earlier_charges(jobs)
    # Jobs that were charged earlier go first, or jobs that a limit refuses would keep them out of every slot.
    jobs = sorted(jobs, key=lambda job: not job.admitted_at)[:room]
    # Check this before charging, so that work that the policy or the budget would refuse uses no allowance.
    if rule.evaluator.is_paid and (refusal := current_refusal(rule.evaluator)):
        _defer(jobs, refusal.code, slot)
        return
    if current_pause(rule.evaluator):
        _defer(jobs, PAUSED, slot)
        return
    fresh = [job for job in jobs if not job.admitted_at]
    starting = [job for job in jobs if job.admitted_at]
    try:
        starting += _charge_jobs(rule, fresh, slot) if fresh else []
    except Refusal as refusal:
        _defer(fresh, refusal.code, slot)
    job_rows(starting).update(
        status=Status.RUNNING, retry_reason=None, next_attempt_at=None, leased_until=timezone.now(), claims=0
    )


def _ready_jobs(rule: SamplingRule, jobs: list[Job]) -> list[Job]:
    """The jobs that can start. The others are ended or put off, and are not charged."""
    scored = already_scored(rule, [job.subject_ref for job in jobs])
    finish_jobs([job for job in jobs if job.subject_ref in scored], Status.DONE, None)
    jobs = [job for job in jobs if job.subject_ref not in scored]

    now = timezone.now()
    later = {ref: time for ref, time in _quiet_times(rule, jobs).items() if time > now}
    growing = [job for job in jobs if job.subject_ref in later]
    for job in growing:
        job.status, job.retry_reason = Status.WAITING, "still_growing"
        job.next_attempt_at = slot_after(later[job.subject_ref])
    _save_columns(growing, ["status", "retry_reason", "next_attempt_at"])
    jobs = [job for job in jobs if job.subject_ref not in later]

    column = ref_column(rule.subject_kind)
    runs = eligible_runs(rule).filter(**{f"{column}__in": [job.subject_ref for job in jobs]})
    eligible = set(runs.values_list(column, flat=True))
    changed = [job for job in jobs if job.subject_ref not in eligible]
    finish_jobs(changed, Status.CANCELLED, "no_longer_eligible")
    return [job for job in jobs if job.subject_ref in eligible]


def _quiet_times(rule: SamplingRule, jobs: list[Job]) -> dict[str, datetime]:
    """When each subject will count as over, if no further span arrives."""
    column, began = ref_column(rule.subject_kind), Least("occurred_at", "grew_at")
    idle = timedelta(minutes=rule.conversation_idle_minutes * (rule.subject_kind == SubjectKind.CONVERSATION))
    runs = StoredRun.of(rule.project).filter(**{f"{column}__in": [job.subject_ref for job in jobs]})
    latest = runs.values_list(column).annotate(
        grew=Max("grew_at"), turn=Max(began), rootless=Max(began, filter=Q(has_root=False))
    )
    return {
        ref: max(grew + quiet_period(), turn + idle, rootless + ROOT_SPAN_TIMEOUT if rootless else grew)
        for ref, grew, turn, rootless in latest
    }


def _copy_earlier_charges(jobs: list[Job]) -> None:
    """Mark as charged the jobs whose work another rule has already been charged for."""
    fresh = {job.work_id: job for job in jobs if not job.admitted_at}
    for other in Job.across_projects.filter(work_id__in=list(fresh)).exclude(admitted_at=None):
        for name in CHARGE_COLUMNS:
            setattr(fresh[other.work_id], name, getattr(other, name))
    _save_columns([job for job in fresh.values() if job.admitted_at], CHARGE_COLUMNS)


def accounting_origin(rule: SamplingRule, active: dict[str, str]) -> tuple[str, str]:
    """The account to charge, and its name. It is the workspace once the rule's key or person is gone."""
    origin = rule.origin if rule.origin in active else WORKSPACE
    return origin, active[origin]


@transaction.atomic
def _charge_jobs(rule: SamplingRule, jobs: list[Job], slot: datetime) -> list[Job]:
    """Charge each job to both the operation limit and the allowance, or to neither. Returns those charged."""
    project, period = rule.project, this_period()
    origin, name = accounting_origin(rule, active_origins(project))
    within_writes = jobs[: writes_left(project, origin)]
    _defer(jobs[len(within_writes) :], "budget_exceeded", slot)
    if not within_writes:
        return []
    allowance = read_allowance(project, period)
    admitted = within_writes[: allowance.left]
    seen = {"period": period, "admission_limit": allowance.limit, "plan_revision": allowance.plan_revision}
    used = allowance.used + len(admitted)
    _defer(within_writes[len(admitted) :], "plan_limit_reached", slot, admission_used=used, **seen)
    if admitted:
        charge_writes(project, origin, len(admitted))
        charge_allowance(project, period, len(admitted))
        charged = {"admitted_at": timezone.now(), "origin": origin, "origin_name": name, **seen}
        for unit, job in enumerate(admitted, allowance.used + 1):
            vars(job).update(charged, admission_used=unit)
        _save_columns(admitted, CHARGE_COLUMNS)
    return admitted


def job_rows(jobs: Sequence[Job]) -> QuerySet[Job]:
    return Job.across_projects.filter(pk__in=[job.pk for job in jobs])


def requeue_jobs(jobs: QuerySet[Job]) -> None:
    due = slot_of(timezone.now())
    jobs.update(
        status=Status.QUEUED, retry_reason=None, finished_at=None, leased_until=None, next_attempt_at=due
    )


def finish_jobs(jobs: Sequence[Job], status: Job.Status, reason: str | None) -> None:
    ended = {"status": status, "retry_reason": reason, "finished_at": timezone.now()}
    job_rows(jobs).exclude(status=Status.DONE).update(leased_until=None, next_attempt_at=None, **ended)


def _defer(jobs: Sequence[Job], reason: str, until: datetime, **observed: Any) -> None:
    job_rows(jobs).update(
        status=Status.WAITING, retry_reason=reason, next_attempt_at=slot_after(until), **observed
    )


def _save_columns(jobs: Sequence[Job], columns: Sequence[str]) -> None:
    # This is an upsert because `bulk_update` is slow: it builds a CASE for every column of every row.
    Job.across_projects.bulk_create(jobs, update_conflicts=True, unique_fields=["id"], update_fields=columns)
