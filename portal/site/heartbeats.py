"""The heartbeat, which shows that a cluster of workers is alive.

A worker writes a byte to its supervisor's pipe when it starts a task, and then every second until the task
is done. An idle cluster still runs its sweeps every few seconds, so silence means that it cannot work.

The supervisor (`replayproof/server/supervisor.py`) reads the pipe and restarts a cluster that falls silent.
The pipe needs no database, so an outage of the database restarts nothing. The supervisor also records a beat
in the database every 15 seconds, where the health checks, metrics and pages of any machine read it.
"""

import logging
import os
import socket
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from math import inf
from typing import Any, cast

from django.conf import settings
from django.db import DatabaseError, InterfaceError, connection
from django.db.models import Max, Q, Subquery, Sum
from django.utils import timezone

from portal.core.models import Heartbeat

SEND_SECONDS = 1
RECORD_SECONDS = 15
RETRY_SECONDS = 3
DEAD_AFTER = timedelta(seconds=60)
FORGOTTEN_AFTER = timedelta(days=1)

logger = logging.getLogger(__name__)


class HeartbeatSender:
    """The worker's end of the pipe."""

    def __init__(self, pipe: int) -> None:
        self.pipe = pipe
        self.busy = threading.Event()

    def worker_spawned(self, **details: Any) -> None:
        threading.Thread(target=self._send_while_busy, daemon=True).start()

    def task_started(self, **details: Any) -> None:
        self.busy.set()
        self._send()

    def task_ended(self, **details: Any) -> None:
        self.busy.clear()

    def _send_while_busy(self) -> None:
        while self.busy.wait():
            self._send()
            time.sleep(SEND_SECONDS)

    def _send(self) -> None:
        with suppress(BrokenPipeError):
            os.write(self.pipe, b".")


class HeartbeatRecorder:
    """The supervisor's end. It writes from another thread, so a slow database cannot block the supervisor."""

    def __init__(self, process_group: int) -> None:
        self.cluster = f"{socket.gethostname()}:{process_group}"
        self.due = -inf

    def beat_received(self) -> None:
        if time.monotonic() >= self.due:
            self.due = inf
            threading.Thread(target=self._record, daemon=True).start()

    def _record(self) -> None:
        pause = RETRY_SECONDS
        try:
            record_heartbeat(self.cluster)
            pause = RECORD_SECONDS
        except (DatabaseError, InterfaceError) as error:
            logger.warning("The heartbeat was not written: %s", error)
        finally:
            self.due = time.monotonic() + pause
            connection.close()


def record_heartbeat(cluster: str) -> None:
    now, workers = timezone.now(), cast(int, settings.Q_CLUSTER["workers"])
    if not Heartbeat.objects.filter(cluster=cluster).update(workers=workers, seen_at=now):
        Heartbeat.objects.create(cluster=cluster, workers=workers, seen_at=now)
        Heartbeat.objects.filter(seen_at__lt=now - FORGOTTEN_AFTER).delete()


@dataclass(frozen=True)
class WorkerStatus:
    live: int
    # None if no worker has ever run on this database.
    silent_seconds: float | None

    @property
    def state(self) -> str:
        return "alive" if self.live else "never_seen" if self.silent_seconds is None else "stalled"


def worker_status() -> WorkerStatus:
    now = timezone.now()
    found = Heartbeat.objects.aggregate(
        live=Sum("workers", filter=Q(seen_at__gt=now - DEAD_AFTER), default=0), last=Max("seen_at")
    )
    return WorkerStatus(found["live"], found["last"] and max(0.0, (now - found["last"]).total_seconds()))


def last_beat() -> Subquery:
    """The time of the newest beat, as a subquery that a page can add to a query that it makes anyway."""
    return Subquery(Heartbeat.objects.order_by("-seen_at").values("seen_at")[:1])


def is_stale(beat_at: datetime | None) -> bool:
    return beat_at is not None and timezone.now() - beat_at >= DEAD_AFTER
