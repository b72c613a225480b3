"""What a worker does with the jobs that the sampler has started."""

from collections.abc import Callable
from datetime import datetime, timedelta
from functools import partial

from django.db import transaction
from django.db.models import F, Max, Min, Q, QuerySet
from django.utils import timezone

from evals.budgets.calls import judge_in_background
from evals.budgets.ledger import attempts_on
from evals.models import Job, PaidAttempt, SamplingRule
from evals.results.freshness import STALE
from evals.results.storage import Requester, score_in_background, store_outcomes, stored_results
from evals.results.subjects import Subject, load_subjects
from evals.sampling.sampler import (
    finish_jobs,
    job_rows,
    queue_next_batch,
    requeue_jobs,
    slot_after,
    slot_of,
    start_due_jobs,
)
from evals.scoring.kinds import SubjectKind
from evals.scoring.scorer import Unscored
from portal.core.background import one_turn, sweep, wake, wake_lanes
from portal.core.models import Project
from portal.runs.settled_runs import settle_batch

Status = Job.Status

# It may run out during a call. Whoever takes the job then finds the attempt live, and leaves it.
LEASE = timedelta(seconds=30)
MOST_CLAIMS = 5
FREE_JOBS_A_CLAIM = 200
# After that a job is taken alone, so that a subject that stops a worker fails no other job.
MOST_SHARED_CLAIMS = 2

_ENDINGS = {
    "scored": Status.DONE,
    "reused": Status.DONE,
    "unmeasurable": Status.UNMEASURABLE,
    "failed": Status.FAILED,
}


def claimable_jobs() -> QuerySet[Job]:
    return Job.across_projects.filter(status=Status.RUNNING, leased_until__lte=timezone.now())


@transaction.atomic
def claim_jobs() -> list[Job]:
    """One job for a judge, or many that are free and alike."""
    unlocked = claimable_jobs().select_for_update(skip_locked=True, of=["self"]).order_by("pk")
    first = unlocked.select_related("evaluator__project").first()
    if first is None:
        return []
    jobs = [first]
    if not first.evaluator.is_paid and first.claims < MOST_SHARED_CLAIMS:
        alike = unlocked.filter(claims__lt=MOST_SHARED_CLAIMS).filter(
            evaluator=first.evaluator, subject_kind=first.subject_kind, origin=first.origin
        )
        jobs += alike.exclude(pk=first.pk)[: FREE_JOBS_A_CLAIM - 1]
    job_rows(jobs).update(leased_until=timezone.now() + LEASE, claims=F("claims") + 1)
    return jobs


def run_claimed_jobs(jobs: list[Job]) -> None:
    first = jobs[0]
    finish_jobs([job for job in jobs if job.claims >= MOST_CLAIMS], Status.FAILED, "worker_failed")
    jobs = [job for job in jobs if job.claims < MOST_CLAIMS]
    refs = list({job.subject_ref for job in jobs})
    subjects = load_subjects(first.evaluator.project, SubjectKind(first.subject_kind), refs)
    found = {subject.ref for subject in subjects}
    finish_jobs([job for job in jobs if job.subject_ref not in found], Status.CANCELLED, "subject_gone")
    requester = Requester(first.origin or "", f"Sampling, for {first.origin_name}"[:254])
    if subjects and first.evaluator.is_paid:
        _judge(first, subjects[0], requester)
    elif subjects:
        _score(first, [job for job in jobs if job.subject_ref in found], subjects, requester)


def _judge(job: Job, subject: Subject, requester: Requester) -> None:
    still_running = job_rows([job]).filter(status=Status.RUNNING).exists
    # A rule asks for no retry: a call that may have been billed stays the only one, whoever made it.
    lost = attempts_on(job.evaluator, subject).filter(state=PaidAttempt.State.LOST)
    since = min([job.created_at, *lost.values_list("admitted_at", flat=True)])
    standing = judge_in_background(job.evaluator, subject, requester, since, wanted=still_running)
    if standing.state in _ENDINGS:
        finish_jobs([job], _ENDINGS[standing.state], standing.code)
    elif standing.state == "busy":
        job_rows([job]).update(claims=0)
    else:
        _wait(job, standing.code, standing.until or timezone.now())


def _score(first: Job, jobs: list[Job], subjects: list[Subject], requester: Requester) -> None:
    outcomes = score_in_background(first.evaluator, subjects)
    pairs = zip(subjects, outcomes, strict=True)
    codes = {subject.ref: outcome.code for subject, outcome in pairs if isinstance(outcome, Unscored)}
    with transaction.atomic():
        # Turning the rule off changes the same jobs, and could otherwise deadlock with this.
        first.evaluator.project.lock()
        store_outcomes(first.evaluator, subjects, outcomes, requester)
        results = stored_results(first.evaluator, first.subject_kind, [each.ref for each in subjects])
        stale = dict(results.values_list("subject_ref", STALE))
        codes = {ref: code for ref, code in codes.items() if stale.get(ref, True)}
        # It grew while it was scored, and the sampler passes over a job that is running.
        grown = {job for job in jobs if stale.get(job.subject_ref) and job.subject_ref not in codes}
        requeue_jobs(job_rows(list(grown)).filter(status=Status.RUNNING))
        jobs = [job for job in jobs if job not in grown]
        for code in {None, *codes.values()}:
            alike = [job for job in jobs if codes.get(job.subject_ref) == code]
            finish_jobs(alike, Status.UNMEASURABLE if code else Status.DONE, code)


def _wait(job: Job, reason: str | None, until: datetime) -> None:
    running = job_rows([job]).filter(status=Status.RUNNING)
    running.update(
        status=Status.WAITING, retry_reason=reason, leased_until=None, next_attempt_at=slot_after(until)
    )


# Bounds one tick. What is left waits for the next.
MOST_BATCHES = 25


@sweep
def wake_samplers() -> None:
    for project_pk in _awaiting_tick().values_list("project", flat=True).distinct():
        wake(tick, project_pk)


@sweep
def wake_job_runners() -> None:
    wake_lanes(run_jobs, claimable_jobs())


def tick(project_pk: int) -> None:
    project = Project.objects.get(pk=project_pk)
    _repeat(project, partial(_settle, project))
    for pk in _awaiting_tick().filter(project=project).order_by("pk").values_list("pk", flat=True):
        _repeat(project, partial(_queue, pk))
        with transaction.atomic():
            project.lock()
            # Read again under the lock: another machine may have had this slot, or the rule may be off.
            if rule := _awaiting_tick().filter(pk=pk).first():
                rule.last_slot = slot_of(timezone.now())
                rule.save(update_fields=["last_slot"])
                start_due_jobs(rule, rule.last_slot)
    wake_job_runners()


def run_jobs(lane: int) -> None:
    for jobs in one_turn(claim_jobs):
        run_claimed_jobs(jobs)
    wake_job_runners()


def _active() -> QuerySet[SamplingRule]:
    return SamplingRule.across_projects.filter(SamplingRule.ACTIVE).select_related(
        "project", "evaluator__project"
    )


def _awaiting_tick() -> QuerySet[SamplingRule]:
    return _active().filter(Q(last_slot=None) | Q(last_slot__lt=slot_of(timezone.now())))


def _settle(project: Project) -> bool:
    rules = SamplingRule.of(project).aggregate(
        since=Min("since", filter=SamplingRule.ACTIVE), seen=Max("seen_batch")
    )
    return bool(rules["since"]) and settle_batch(project, rules["since"], rules["seen"])


def _queue(rule_pk: int) -> bool:
    rule = _active().filter(pk=rule_pk).first()
    return rule is not None and queue_next_batch(rule)


def _repeat(project: Project, step: Callable[[], bool]) -> None:
    """A short transaction for each step, so that the project's other writers get their turn."""
    for _ in range(MOST_BATCHES):
        with transaction.atomic():
            project.lock()
            if not step():
                return
