"""Which due jobs can start. A subject may have been scored, or have grown, since it was picked."""

from datetime import datetime, timedelta

from django.db.models import Max, Q
from django.db.models.functions import Least
from django.utils import timezone

from evals.models import Job, SamplingRule
from evals.sampling.rows import finish, save_columns
from evals.sampling.selection import already_scored, eligible_runs
from evals.sampling.slots import slot_after
from evals.scoring.kinds import SubjectKind
from evals.subjects import ref_column
from portal.runs.models import ROOT_PATIENCE, StoredRun
from portal.runs.settled_runs import quiet_period


def ready(rule: SamplingRule, jobs: list[Job]) -> list[Job]:
    """Ends or puts off the others, at no charge."""
    return _still_eligible(rule, _at_rest(rule, _unscored(rule, jobs)))


def _unscored(rule: SamplingRule, jobs: list[Job]) -> list[Job]:
    scored = already_scored(rule, [job.subject_ref for job in jobs])
    finish([job for job in jobs if job.subject_ref in scored], Job.Status.DONE, None)
    return [job for job in jobs if job.subject_ref not in scored]


def _at_rest(rule: SamplingRule, jobs: list[Job]) -> list[Job]:
    now = timezone.now()
    later = {ref: time for ref, time in _rest_times(rule, jobs).items() if time > now}
    growing = [job for job in jobs if job.subject_ref in later]
    for job in growing:
        job.status, job.retry_reason = Job.Status.WAITING, "still_growing"
        job.next_attempt_at = slot_after(later[job.subject_ref])
    save_columns(growing, ["status", "retry_reason", "next_attempt_at"])
    return [job for job in jobs if job.subject_ref not in later]


def _rest_times(rule: SamplingRule, jobs: list[Job]) -> dict[str, datetime]:
    """When each subject is over if no further span arrives."""
    column, began = ref_column(rule.subject_kind), Least("occurred_at", "grew_at")
    idle = timedelta(minutes=rule.conversation_idle_minutes * (rule.subject_kind == SubjectKind.CONVERSATION))
    runs = StoredRun.of(rule.project).filter(**{f"{column}__in": [job.subject_ref for job in jobs]})
    latest = runs.values_list(column).annotate(
        grew=Max("grew_at"), turn=Max(began), rootless=Max(began, filter=Q(has_root=False))
    )
    return {
        ref: max(grew + quiet_period(), turn + idle, rootless + ROOT_PATIENCE if rootless else grew)
        for ref, grew, turn, rootless in latest
    }


def _still_eligible(rule: SamplingRule, jobs: list[Job]) -> list[Job]:
    column = ref_column(rule.subject_kind)
    runs = eligible_runs(rule).filter(**{f"{column}__in": [job.subject_ref for job in jobs]})
    eligible = set(runs.values_list(column, flat=True))
    changed = [job for job in jobs if job.subject_ref not in eligible]
    finish(changed, Job.Status.CANCELLED, "no_longer_eligible")
    return [job for job in jobs if job.subject_ref in eligible]
