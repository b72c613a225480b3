"""The background work of sampling: `tick` starts a project's due jobs, and `run_jobs` scores them."""

from collections.abc import Callable
from functools import partial

from django.db import transaction
from django.db.models import Max, Min, Q, QuerySet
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
from portal.core.background import Leases, one_turn, sweep, wake, wake_workers
from portal.core.models import Project
from portal.runs.settled_runs import settle_batch

Status = Job.Status

# A lease may run out during a judge's call. The worker that then takes the job sees that call and waits.
JOB_LEASES = Leases(Job.across_projects.filter(status=Status.RUNNING), counter="claims", most_claims=5)
FREE_JOBS_A_CLAIM = 200
# After this many claims a job is taken alone, so that a subject that kills its worker fails no other job.
MOST_SHARED_CLAIMS = 2
# The most batches of runs that one tick goes through. The rest wait for the next tick.
MOST_BATCHES = 25

_ENDINGS = {
    "scored": Status.DONE,
    "reused": Status.DONE,
    "unmeasurable": Status.UNMEASURABLE,
    "failed": Status.FAILED,
}


@sweep
def wake_samplers() -> None:
    for project_pk in _awaiting_tick().values_list("project", flat=True).distinct():
        wake(tick, project_pk)


@sweep
def wake_job_runners() -> None:
    wake_workers(run_jobs, JOB_LEASES.claimable())


def tick(project_pk: int) -> None:
    project = Project.objects.get(pk=project_pk)
    _repeat(project, partial(_settle, project))
    for pk in _awaiting_tick().filter(project=project).order_by("pk").values_list("pk", flat=True):
        _repeat(project, partial(_queue, pk))
        with transaction.atomic():
            project.lock()
            # Read the rule again under the lock. Another machine may have served it, or it may be off.
            if rule := _awaiting_tick().filter(pk=pk).first():
                rule.last_slot = slot_of(timezone.now())
                rule.save(update_fields=["last_slot"])
                start_due_jobs(rule, rule.last_slot)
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
    """Repeat the step until it returns False, in short transactions that let other writers in."""
    for _ in range(MOST_BATCHES):
        with transaction.atomic():
            project.lock()
            if not step():
                return


def run_jobs(worker: int) -> None:
    for jobs in one_turn(claim_jobs):
        run_claimed_jobs(jobs)
    wake_job_runners()


def claim_jobs() -> list[Job]:
    """Claim one job of a judge, or many free jobs that can be scored together."""
    claimable = JOB_LEASES.claimable().order_by("pk")
    first = JOB_LEASES.claim(claimable.select_related("evaluator__project"))
    if first is None:
        return []
    if first.evaluator.is_paid or first.claims > MOST_SHARED_CLAIMS:
        return [first]
    alike = claimable.filter(evaluator=first.evaluator, subject_kind=first.subject_kind, origin=first.origin)
    return [first, *JOB_LEASES.claim_many(alike.filter(claims__lt=MOST_SHARED_CLAIMS), FREE_JOBS_A_CLAIM - 1)]


def run_claimed_jobs(jobs: list[Job]) -> None:
    first = jobs[0]
    finish_jobs([job for job in jobs if JOB_LEASES.is_exhausted(job)], Status.FAILED, "worker_failed")
    jobs = [job for job in jobs if not JOB_LEASES.is_exhausted(job)]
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
    running = job_rows([job]).filter(status=Status.RUNNING)
    # Sampling never repeats a call that may have been billed, whoever made that call.
    lost = attempts_on(job.evaluator, subject).filter(state=PaidAttempt.State.LOST)
    since = min([job.created_at, *lost.values_list("admitted_at", flat=True)])
    outcome = judge_in_background(job.evaluator, subject, requester, since, wanted=running.exists)
    if outcome.state in _ENDINGS:
        finish_jobs([job], _ENDINGS[outcome.state], outcome.code)
    elif outcome.state == "busy":
        JOB_LEASES.release(job)
    else:
        due = slot_after(outcome.until or timezone.now())
        running.update(
            status=Status.WAITING, retry_reason=outcome.code, leased_until=None, next_attempt_at=due
        )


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
        # These grew while they were scored. The sampler skips running jobs, so they are queued again here.
        grown = {job for job in jobs if stale.get(job.subject_ref) and job.subject_ref not in codes}
        requeue_jobs(job_rows(list(grown)).filter(status=Status.RUNNING))
        jobs = [job for job in jobs if job not in grown]
        for code in {None, *codes.values()}:
            alike = [job for job in jobs if codes.get(job.subject_ref) == code]
            finish_jobs(alike, Status.UNMEASURABLE if code else Status.DONE, code)
