"""Starts a rule's due jobs for one slot and charges each new one once, under the project's lock."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from django.db import transaction
from django.utils import timezone

from evals.models import Job, SamplingRule
from evals.paid.pauses import PAUSED, current_pause
from evals.paid.previews import obstacle
from evals.sampling.allowance import charge_allowance, read_allowance, this_period
from evals.sampling.readiness import ready
from evals.sampling.rows import rows_of, save_columns
from evals.sampling.slots import slot_after
from portal.core.limits import charge_writes, writes_left
from portal.core.origins import WORKSPACE, active_origins
from replayproof.common.refusals import Refusal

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
    if room <= 0 or not (jobs := ready(rule, list(due[: max(room, LEAST_LOOKED_AT)]))):
        return
    _share_admissions(jobs)
    # Work that is paid for goes first, or jobs that a limit refuses would keep it out of every slot.
    jobs = sorted(jobs, key=lambda job: not job.admitted_at)[:room]
    # Before any charge: work that the policy or the budget would refuse uses no allowance.
    if rule.evaluator.is_paid and (refusal := obstacle(rule.evaluator)):
        _defer(jobs, refusal.code, slot)
        return
    if current_pause(rule.evaluator):
        _defer(jobs, PAUSED, slot)
        return
    fresh = [job for job in jobs if not job.admitted_at]
    starting = [job for job in jobs if job.admitted_at]
    try:
        starting += _admit(rule, fresh, slot) if fresh else []
    except Refusal as refusal:
        _defer(fresh, refusal.code, slot)
    rows_of(starting).update(
        status=Status.RUNNING, retry_reason=None, next_attempt_at=None, leased_until=timezone.now(), claims=0
    )


def _share_admissions(jobs: list[Job]) -> None:
    """Work that another rule was already charged for is not charged again."""
    fresh = {job.work_id: job for job in jobs if not job.admitted_at}
    for other in Job.across_projects.filter(work_id__in=list(fresh)).exclude(admitted_at=None):
        for name in ADMISSION:
            setattr(fresh[other.work_id], name, getattr(other, name))
    save_columns([job for job in fresh.values() if job.admitted_at], ADMISSION)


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
        charged = {"admitted_at": timezone.now(), "origin": origin, "origin_name": name, **seen}
        for unit, job in enumerate(admitted, allowance.used + 1):
            vars(job).update(charged, admission_used=unit)
        save_columns(admitted, ADMISSION)
    return admitted


def _defer(jobs: Sequence[Job], reason: str, until: datetime, **observed: Any) -> None:
    rows_of(jobs).update(
        status=Status.WAITING, retry_reason=reason, next_attempt_at=slot_after(until), **observed
    )
