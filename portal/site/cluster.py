"""The django-q2 cluster as its supervisor starts it: in its own process group, with a heartbeat."""

import gc
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from typing import Any
from uuid import uuid4

from django import db
from django.utils import timezone
from django_q.brokers.orm import ORM
from django_q.cluster import Cluster
from django_q.signals import post_execute_in_worker, post_spawn, pre_execute
from django_q.signing import SignedPackage

from portal.core.background import run_sweeps

SWEEP_SECONDS = 3


class SweepingBroker(ORM):  # type: ignore[misc]
    """Slips a sweep in among this cluster's tasks, so that even an idle cluster shows that it can work."""

    next_sweep = 0.0

    def dequeue(self) -> Any:
        if time.monotonic() < self.next_sweep:
            return super().dequeue()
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
    cluster = Cluster()
    cluster.start()
    # Standard input closes when the supervisor stops us, and also when it is killed.
    sys.stdin.read()
    stopping = threading.Thread(target=cluster.stop, daemon=True)
    stopping.start()
    # Whatever is still running by then holds only leases, which come back.
    stopping.join(timeout=3)
    os.killpg(0, signal.SIGKILL)
