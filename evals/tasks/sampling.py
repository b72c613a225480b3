from collections.abc import Callable
from functools import partial

from django.db import transaction
from django.db.models import Max, Min, Q, QuerySet
from django.utils import timezone

from evals.models import SamplingRule
from evals.sampling.admission import start_due_jobs
from evals.sampling.running import claim, claimable, run
from evals.sampling.selection import queue_next_batch
from evals.sampling.slots import slot_of
from portal.core.background import one_turn, sweep, wake, wake_lanes
from portal.core.models import Project
from portal.runs.settled_runs import settle_batch

# Bounds one tick. What is left waits for the next.
MOST_BATCHES = 25


@sweep
def wake_samplers() -> None:
    for project_pk in _awaiting_tick().values_list("project", flat=True).distinct():
        wake(tick, project_pk)


@sweep
def wake_job_runners() -> None:
    wake_lanes(run_jobs, claimable())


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
    for jobs in one_turn(claim):
        run(jobs)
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
