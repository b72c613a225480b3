"""Decide which trials a worker may claim, and how many workers and how much time replays may take."""

from typing import cast

from django.conf import settings
from django.db import transaction
from django.db.models import Exists, F, OuterRef, Q, QuerySet
from django.utils import timezone

from portal.core.leases import Leases
from replays.engine.trials.result import Cause
from replays.executions.agents import AgentRegistry
from replays.executions.records import finish_if_done
from replays.models import Replay, Trial

TRIAL_LEASES = Leases(Trial.across_projects.filter(finished_at=None), counter="attempts", most_claims=3)


def claimable() -> QuerySet[Trial]:
    """The trials that are free. Only a scene's first trial is free until production has been graded."""
    return TRIAL_LEASES.claimable().filter(Q(number=1) | Q(test__production__isnull=False))


def runnable(agents: AgentRegistry) -> QuerySet[Replay]:
    """The replays that this machine can work on now, with the one that has waited longest first."""
    ours = Q(kind=Replay.Kind.SANDBOX)
    for slug, name in agents:
        ours |= Q(kind=Replay.Kind.AGENT, project__slug=slug, agent=name)
    has_work = Exists(claimable().filter(test__replay=OuterRef("pk")))
    found = Replay.across_projects.filter(ours, has_work, finished_at=None)
    return found.select_related("project", "suite__project").order_by(
        F("last_turn_at").asc(nulls_first=True), "pk"
    )


def claim(replay: Replay) -> Trial | None:
    """Claim every scene's first trial before any second one, so that a stopped replay covers most scenes."""
    trials = claimable().filter(test__replay=replay).select_related("test").defer("test__production")
    if trial := TRIAL_LEASES.claim(trials.order_by("number", "pk")):
        trial.test.replay = replay
    return trial


def stop(replay: Replay, cause: Cause, *, running_too: bool) -> None:
    """Close the replay's open trials without a result. If it was stopped before, the first cause stays."""
    trials = TRIAL_LEASES.unfinished if running_too else TRIAL_LEASES.claimable()
    with transaction.atomic():
        # Lock the trials before the replay, in the same order as when a trial is stored.
        trials.filter(test__in=replay.tests.values("pk")).update(finished_at=timezone.now())
        unstopped = Replay.across_projects.filter(pk=replay.pk, finished_at=None, stopped__isnull=True)
        unstopped.update(stopped=cause.model_dump())
    finish_if_done(replay)


def _cluster(setting: str) -> int:
    return cast(int, settings.Q_CLUSTER[setting])


def worker_slots() -> range:
    """A slot for each worker that may play trials at once. One worker is left for scoring and indexing."""
    return range(max(1, _cluster("workers") - 1))


def time_slice_seconds() -> float:
    """For how long one task keeps starting trials.

    The agent warms up once in each slice, which favours long slices, but a lone worker has other tasks too.
    """
    return _cluster("timeout") * (0.15 if _cluster("workers") > 1 else 0.05)


def longest_trial_seconds() -> float:
    """The time limit of a trial. A time slice and its last trial together fit in one task."""
    return _cluster("timeout") * 0.8
