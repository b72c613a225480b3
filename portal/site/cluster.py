"""Runs the django-q2 cluster of workers, and holds every change that we make to django-q2.

The supervisor starts `run_cluster` in a process group of its own. django-q2 then forks a sentinel, which
forks the workers, one process that fetches tasks from the broker and one that stores their results.

- `SweepingBroker` is set through the `broker_class` setting. It adds the periodic sweeps, fetches a task only
  when a worker is idle, and outlasts an outage of the database.
- `WorkerQueue` is the one monkeypatch. Without it, killing the idle worker that waits on the queue hangs all
  the others, as `tests/processes/test_workers.py` shows.

Both rely on django-q2's internals, so `pyproject.toml` allows only the minor version that they are tested on.
"""

import fcntl
import gc
import logging
import os
import select
import signal
import sys
import tempfile
import threading
import time
from contextlib import suppress
from typing import Any, ClassVar
from uuid import uuid4

import django_q.cluster
from django import db
from django.utils import timezone
from django_q.brokers.orm import ORM
from django_q.queues import Queue
from django_q.signals import post_execute_in_worker, post_spawn, pre_execute
from django_q.signing import SignedPackage

from portal.core.background import run_sweeps
from portal.site.heartbeats import HeartbeatSender

SWEEP_SECONDS = 3
RETRY_SECONDS = 1
BUSY_SECONDS = 0.02

logger = logging.getLogger(__name__)


def run_cluster(heartbeat_pipe: int) -> None:
    # When CPU is short, receiving spans and answering people come before background work.
    os.nice(10)
    gc.freeze()
    gc.set_threshold(50_000)
    heartbeat = HeartbeatSender(heartbeat_pipe)
    post_spawn.connect(heartbeat.worker_spawned)
    pre_execute.connect(heartbeat.task_started)
    post_execute_in_worker.connect(heartbeat.task_ended)
    post_execute_in_worker.connect(_withhold_error_text)
    db.connections.close_all()
    # django-q2 has no setting for the class of its queues.
    django_q.cluster.Queue = WorkerQueue
    cluster = django_q.cluster.Cluster()
    cluster.start()
    # Standard input closes when the supervisor stops us, and also when it is killed.
    # Without its sentinel a cluster still has a heartbeat, but replaces no worker and ends no overlong task.
    while cluster.sentinel.is_alive() and not select.select([sys.stdin], [], [], 0.5)[0]:
        pass
    stopping = threading.Thread(target=cluster.stop, daemon=True)
    stopping.start()
    # A task that is still running after this holds only leases, which expire and are claimed again.
    stopping.join(timeout=3)
    os.killpg(0, signal.SIGKILL)


def _withhold_error_text(task: dict[str, Any], **details: Any) -> None:
    """django-q2 logs and stores the text of a task's exception, which can quote a run or a secret."""
    if not task.get("success", True):
        task["result"] = "Its traceback is in the worker's log."


class SweepingBroker(ORM):  # type: ignore[misc]
    """Adds a sweep to this cluster's own tasks every few seconds, without storing it in the shared queue."""

    next_sweep = 0.0

    def dequeue(self) -> Any:
        # A task fetched ahead would wait here while another machine's workers are idle, and no second
        # wake-up for the same work would be sent meanwhile.
        if WorkerQueue.tasks and not WorkerQueue.tasks.has_idle_worker():
            time.sleep(BUSY_SECONDS)
            return None
        if time.monotonic() < self.next_sweep:
            return self._fetch()
        self.next_sweep = time.monotonic() + SWEEP_SECONDS
        task = {
            "id": uuid4().hex,
            "name": "sweep",
            "func": f"{run_sweeps.__module__}.{run_sweeps.__name__}",
            "args": (),
            "kwargs": {},
            "started": timezone.now(),
        }
        return [(None, SignedPackage.dumps(task))]

    def acknowledge(self, task_id: int) -> None:
        # If this fails, the task is delivered again later and finds its work done.
        with suppress(db.OperationalError, db.InterfaceError):
            super().acknowledge(task_id)

    def _fetch(self) -> Any:
        """Left to django-q2, a moment without the database would stop the cluster for ten seconds."""
        try:
            return super().dequeue()
        except (db.OperationalError, db.InterfaceError) as error:
            logger.warning("No task was fetched: the database is unavailable (%s).", type(error).__name__)
            time.sleep(RETRY_SECONDS)
            return None


class WorkerQueue(Queue):  # type: ignore[misc]
    """A queue that survives the death of a worker that holds its read lock, as an idle worker does."""

    # This cluster's queue of tasks. Its other queue, of results, is the one with no maximum size.
    tasks: ClassVar["WorkerQueue | None"] = None

    def __init__(self, maxsize: int = 0) -> None:
        super().__init__(maxsize)
        self._rlock = ReaderLock()
        if maxsize:
            WorkerQueue.tasks = self

    def has_idle_worker(self) -> bool:
        return not self.full() and self._rlock.is_held_elsewhere()


class ReaderLock:
    """A lock between processes. Unlike a semaphore, it is released by the kernel when its holder dies."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115

    def __enter__(self) -> None:
        fcntl.lockf(self.file, fcntl.LOCK_EX)

    def __exit__(self, *error: object) -> None:
        fcntl.lockf(self.file, fcntl.LOCK_UN)

    def is_held_elsewhere(self) -> bool:
        try:
            fcntl.lockf(self.file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            return True
        self.__exit__()
        return False
