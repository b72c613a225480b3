"""The queue from which a cluster's workers take tasks, made to outlive any one of them."""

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
from importlib import import_module
from typing import Any, ClassVar
from uuid import uuid4

import django_q.cluster
from django import db
from django.dispatch import receiver
from django.utils import timezone
from django_q.brokers.orm import ORM
from django_q.cluster import Cluster
from django_q.queues import Queue
from django_q.signals import post_execute_in_worker, post_spawn, pre_execute
from django_q.signing import SignedPackage

from portal.core.background import run_sweeps


class ReaderLock:
    """Between processes. Unlike a semaphore, the kernel takes it back from one that dies."""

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


class WorkerQueue(Queue):  # type: ignore[misc]
    """An idle worker holds the readers' lock while it waits, so its death would stop all the others."""

    # This cluster's queue of tasks. Its other queue, of results, has no size.
    tasks: ClassVar["WorkerQueue | None"] = None

    def __init__(self, maxsize: int = 0) -> None:
        super().__init__(maxsize)
        self._rlock = ReaderLock()
        if maxsize:
            WorkerQueue.tasks = self

    def has_idle_worker(self) -> bool:
        return not self.full() and self._rlock.is_held_elsewhere()


# MERGED: The django-q2 cluster as its supervisor starts it: in its own process group, with a heartbeat.


SWEEP_SECONDS = 3
RETRY_SECONDS = 1
BUSY_SECONDS = 0.02

logger = logging.getLogger(__name__)


class SweepingBroker(ORM):  # type: ignore[misc]
    """Slips a sweep in among this cluster's tasks, so that even an idle cluster shows that it can work."""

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
        # The task then comes again, and finds its work done.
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


class Heartbeat:
    """Each worker writes to the supervisor's pipe as it starts a task, and every second until it is done."""

    def __init__(self, pipe: int) -> None:
        self.pipe = pipe
        self.busy = threading.Event()
        post_spawn.connect(self.worker_spawned, weak=False)
        pre_execute.connect(self.task_started, weak=False)
        post_execute_in_worker.connect(self.task_ended, weak=False)

    def worker_spawned(self, **details: Any) -> None:
        threading.Thread(target=self.beat_while_busy, daemon=True).start()

    def task_started(self, **details: Any) -> None:
        self.busy.set()
        self.beat()

    def task_ended(self, **details: Any) -> None:
        self.busy.clear()

    def beat_while_busy(self) -> None:
        while self.busy.wait():
            self.beat()
            time.sleep(1)

    def beat(self) -> None:
        with suppress(BrokenPipeError):
            os.write(self.pipe, b".")


def run_cluster(heartbeat_pipe: int) -> None:
    # Short of CPU, receiving spans and answering people come before work that can wait.
    os.nice(10)
    gc.freeze()
    gc.set_threshold(50_000)
    Heartbeat(heartbeat_pipe)
    db.connections.close_all()
    # django-q2 has no setting for this.
    django_q.cluster.Queue = WorkerQueue
    cluster = Cluster()
    cluster.start()
    # Standard input closes when the supervisor stops us, and also when it is killed.
    # Without its sentinel a cluster still has a heartbeat, but replaces no worker and ends no overlong task.
    while cluster.sentinel.is_alive() and not select.select([sys.stdin], [], [], 0.5)[0]:
        pass
    stopping = threading.Thread(target=cluster.stop, daemon=True)
    stopping.start()
    # Whatever is still running by then holds only leases, which come back.
    stopping.join(timeout=3)
    os.killpg(0, signal.SIGKILL)


# MERGED: django-q2 turns a task's exception into text, values included, which it logs and stores.
# MERGED: So the exception is logged here while it is still an object, and that text is replaced.


class Reporter:
    def report(self) -> None:
        logger.exception("A worker's task failed.")


@receiver(post_spawn)
def report_failures(**details: Any) -> None:
    # The setting for this takes only the entry points of installed plugins.
    vars(import_module("django_q.worker"))["error_reporter"] = Reporter()


@receiver(post_execute_in_worker)
def withhold_text(task: dict[str, Any], **details: Any) -> None:
    if not task.get("success", True):
        task["result"] = "Its traceback is in the worker's log."
