"""Starts a rule's due jobs for one slot and charges each new one once, under the project's lock."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from django.db import transaction
from django.db.models import Max, QuerySet
from django.utils import timezone

from evals.measuring import stored_results
from evals.models import Job, SamplingRule
from evals.paid.previews import obstacle
from evals.sampling.allowance import charge_allowance, read_allowance, this_period
from evals.sampling.slots import slot_after
from evals.scoring.kinds import SubjectKind
from evals.subjects import ref_column
from portal.core.limits import charge_writes, writes_left
from portal.core.origins import WORKSPACE, active_origins
from portal.core.refusals import Refusal
from portal.runs.models import StoredRun
from portal.runs.settling import quiet_period

Status = Job.Status

# Jobs that turn out not to be ready take no place in the slot, so more are looked at than can start.
LEAST_LOOKED_AT = 1000
ADMISSION = (
    "admitted_at",
    "origin",
    "origin_name",
    "period",
    "admission_used",
    "admission_limit",
    "plan_revision",
)


def accounting_origin(rule: SamplingRule, active: dict[str, str]) -> tuple[str, str]:
    """A rule outlives its key or its author, and then the workspace pays."""
    origin = rule.origin if rule.origin in active else WORKSPACE
    return origin, active[origin]


def start_due_jobs(rule: SamplingRule, slot: datetime) -> None:
    own = Job.across_projects.filter(rule=rule)
    room = rule.per_tick_limit - own.filter(status=Status.RUNNING).count()
    due = own.filter(status__in=Job.PENDING, next_attempt_at__lte=slot).order_by("pk")
    jobs = _at_rest(rule, _unscored(rule, list(due[: max(room, LEAST_LOOKED_AT)])))[: max(room, 0)]
    if not jobs:
        return
    # Before any charge: work that the policy or the budget would refuse uses no allowance.
    if rule.evaluator.is_paid and (refusal := obstacle(rule.evaluator)):
        _defer(jobs, refusal.code, slot)
        return
    _share_admissions(jobs)
    fresh = [job for job in jobs if not job.admitted_at]
    try:
        admitted = _admit(rule, fresh, slot) if fresh else []
    except Refusal as refusal:
        admitted = []
        _defer(fresh, refusal.code, slot)
    starting = [job for job in jobs if job.admitted_at] + admitted
    _rows(starting).update(
        status=Status.RUNNING, retry_reason=None, next_attempt_at=None, leased_until=timezone.now(), claims=0
    )


def _unscored(rule: SamplingRule, jobs: list[Job]) -> list[Job]:
    results = stored_results(rule.evaluator, rule.subject_kind, [job.subject_ref for job in jobs])
    scored = set(results.values_list("subject_ref", flat=True))
    done = _rows([job for job in jobs if job.subject_ref in scored])
    done.update(status=Status.DONE, retry_reason=None, next_attempt_at=None, finished_at=timezone.now())
    return [job for job in jobs if job.subject_ref not in scored]


def _at_rest(rule: SamplingRule, jobs: list[Job]) -> list[Job]:
    """Puts off those whose run has grown again, or whose conversation may go on."""
    column, now = ref_column(rule.subject_kind), timezone.now()
    idle = timedelta(minutes=rule.conversation_idle_minutes * (rule.subject_kind == SubjectKind.CONVERSATION))
    runs = StoredRun.of(rule.project).filter(**{f"{column}__in": [job.subject_ref for job in jobs]})
    latest = runs.values_list(column).annotate(grew=Max("grew_at"), happened=Max("occurred_at"))
    rests_at = {ref: max(grew + quiet_period(), min(grew, happened) + idle) for ref, grew, happened in latest}
    for job in jobs:
        if rests_at.get(job.subject_ref, now) > now:
            _defer([job], "still_growing", rests_at[job.subject_ref])
    return [job for job in jobs if rests_at.get(job.subject_ref, now) <= now]


def _share_admissions(jobs: list[Job]) -> None:
    """Work that another rule was already charged for is not charged again."""
    fresh = {job.work_id: job for job in jobs if not job.admitted_at}
    for other in Job.across_projects.filter(work_id__in=list(fresh)).exclude(admitted_at=None):
        for name in ADMISSION:
            setattr(fresh[other.work_id], name, getattr(other, name))
        fresh[other.work_id].save(update_fields=ADMISSION)


@transaction.atomic
def _admit(rule: SamplingRule, jobs: list[Job], slot: datetime) -> list[Job]:
    """A job is charged to both limits or to neither."""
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
        _rows(admitted).update(admitted_at=timezone.now(), origin=origin, origin_name=name, **seen)
        numbered = [
            Job(pk=job.pk, admission_used=unit) for unit, job in enumerate(admitted, allowance.used + 1)
        ]
        Job.across_projects.bulk_update(numbered, ["admission_used"], batch_size=500)
    return admitted


def _defer(jobs: Sequence[Job], reason: str, until: datetime, **observed: Any) -> None:
    _rows(jobs).update(
        status=Status.WAITING, retry_reason=reason, next_attempt_at=slot_after(until), **observed
    )


def _rows(jobs: Sequence[Job]) -> QuerySet[Job]:
    return Job.across_projects.filter(pk__in=[job.pk for job in jobs])
