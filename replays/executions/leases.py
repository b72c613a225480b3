"""Who holds a trial. A lease is renewed while the trial runs, so only a dead worker's runs out."""

from collections.abc import Collection
from datetime import timedelta
from typing import cast

from django.conf import settings
from django.db import transaction
from django.db.models import Exists, F, OuterRef, Q, QuerySet
from django.utils import timezone

from replays.engine.trials.result import Cause
from replays.executions.agents import Registry
from replays.executions.records import finish_if_done
from replays.models import Replay, Trial

LEASE = timedelta(seconds=30)
MOST_ATTEMPTS = 3


def waiting() -> QuerySet[Trial]:
    return Trial.across_projects.filter(finished_at=None, leased_until__lte=timezone.now())


def claimable() -> QuerySet[Trial]:
    """Whoever holds a test's first trial grades production, and the others wait for that."""
    return waiting().filter(Q(number=1) | Q(test__production__isnull=False))


def runnable(agents: Registry) -> QuerySet[Replay]:
    """Those that this machine can work on now. They take turns, so a long one holds up no other."""
    ours = Q(kind=Replay.Kind.SANDBOX)
    for slug, name in agents:
        ours |= Q(kind=Replay.Kind.AGENT, project__slug=slug, agent=name)
    has_work = Exists(claimable().filter(test__replay=OuterRef("pk")))
    found = Replay.across_projects.filter(ours, has_work, finished_at=None)
    return found.select_related("project", "suite__project").order_by(
        F("last_turn_at").asc(nulls_first=True), "pk"
    )


def claim(replay: Replay) -> Trial | None:
    """Every test's first trial comes before any second one, so that a stopped replay has seen the most."""
    free = claimable().filter(test__replay=replay).select_related("test").order_by("number", "pk")
    while trial := free.defer("test__production").first():
        unchanged = waiting().filter(pk=trial.pk, attempts=trial.attempts)
        if unchanged.update(leased_until=timezone.now() + LEASE, attempts=trial.attempts + 1):
            trial.attempts += 1
            trial.test.replay = replay
            return trial
    return None


def renew(trials: Collection[Trial]) -> set[int]:
    """The keys of those that are still ours: neither cancelled nor taken over."""
    attempts, now = {trial.pk: trial.attempts for trial in trials}, timezone.now()
    rows = Trial.across_projects.filter(pk__in=attempts, finished_at=None)
    found = rows.values_list("pk", "attempts", "leased_until")
    ours = {pk: until for pk, attempt, until in found if attempt == attempts[pk]}
    for pk, until in ours.items():
        if until < now + LEASE * 0.8:
            rows.filter(pk=pk, attempts=attempts[pk]).update(leased_until=now + LEASE)
    return set(ours)


def stop(replay: Replay, cause: Cause, *, running_too: bool) -> None:
    """Closes its trials without a result. The first cause is the one that stays."""
    trials = Trial.across_projects.filter(finished_at=None) if running_too else waiting()
    with transaction.atomic():
        # Trials before the replay, as when a trial is stored.
        trials.filter(test__in=replay.tests.values("pk")).update(finished_at=timezone.now())
        unstopped = Replay.across_projects.filter(pk=replay.pk, finished_at=None, stopped__isnull=True)
        unstopped.update(stopped=cause.model_dump())
    finish_if_done(replay)


# MERGED: How much of the workers replays may take. A turn and its last trial together fit in one task.


def _cluster(setting: str) -> int:
    return cast(int, settings.Q_CLUSTER[setting])


def worker_slots() -> range:
    """One worker is left for scoring and indexing."""
    return range(max(1, _cluster("workers") - 1))


def time_slice_seconds() -> float:
    """For how long trials are begun. An agent warms up once a turn, but a lone worker has other tasks too."""
    return _cluster("timeout") * (0.15 if _cluster("workers") > 1 else 0.05)


def longest_trial_seconds() -> float:
    return _cluster("timeout") * 0.8
