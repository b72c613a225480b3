"""Background tasks that announce agents, wake workers for waiting trials and play those trials."""

from contextlib import AbstractContextManager, suppress

from django.conf import settings
from django.db.models import Exists, OuterRef
from filelock import FileLock, Timeout

from portal.core.background import sweep, wake
from replays.executions.agents import announce, registered_agents
from replays.executions.records import TRIAL_LEASES, finish_if_done, runnable, worker_slots
from replays.models import Replay, Trial

sweep(announce)


@sweep
def wake_replayers() -> None:
    if unfinished := runnable(registered_agents()).values("pk"):
        slots, waiting = worker_slots(), TRIAL_LEASES.claimable().filter(test__replay__in=unfinished)
        for slot in slots[: waiting[: len(slots)].count()]:
            wake(run_replays, slot)


@sweep
def finish_replays() -> None:
    """Finish the replays whose worker died between storing the last trial and marking the end."""
    open_trials = Trial.across_projects.filter(test__replay=OuterRef("pk"), finished_at=None)
    unfinished = Replay.across_projects.filter(finished_at=None).exclude(kind=Replay.Kind.CLIENT)
    for replay in unfinished.exclude(Exists(open_trials)):
        finish_if_done(replay)


def run_replays(slot: int) -> None:
    """Work on one replay for one time slice. `slot` only keeps wake-ups apart, so that several can queue."""
    # This import is late so that a process which plays no replay does not load the engine's servers.
    from replays.executions.worker import work_on

    if not (held := _take_worker_slot()):
        return
    with held:
        agents = registered_agents()
        if not (replay := runnable(agents).first()):
            return
        work_on(replay, agents[replay.project.slug, replay.agent] if replay.agent else None)
    wake_replayers()


def _take_worker_slot() -> AbstractContextManager[object] | None:
    """Slots are file locks, which a killed worker loses at once."""
    for slot in worker_slots():
        with suppress(Timeout):
            return FileLock(settings.HOME / f"replay-slot-{slot}.lock", blocking=False).acquire()
    return None
