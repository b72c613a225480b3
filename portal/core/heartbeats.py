"""Workers say in the database that they are alive, so that a web server on any machine can tell."""

import logging
import os
import socket
import threading
import time
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, cast

from django.conf import settings
from django.db import DatabaseError, InterfaceError, connection
from django.db.models import Max, Q, Subquery, Sum
from django.dispatch import receiver
from django.utils import timezone
from django_q.signals import post_execute_in_worker, post_spawn, pre_execute

from portal.core.background import sweep
from portal.core.models import Heartbeat

EVERY = timedelta(seconds=15)
DEAD_AFTER = timedelta(seconds=60)
FORGOTTEN_AFTER = timedelta(days=1)

logger = logging.getLogger(__name__)
_busy = threading.Event()


@dataclass(frozen=True)
class Workers:
    live: int
    # None if no worker has ever run on this database.
    silent_seconds: float | None

    @property
    def state(self) -> str:
        return "alive" if self.live else "never_seen" if self.silent_seconds is None else "stalled"


def workers_now() -> Workers:
    now = timezone.now()
    found = Heartbeat.objects.aggregate(
        live=Sum("workers", filter=Q(seen_at__gt=now - DEAD_AFTER), default=0), last=Max("seen_at")
    )
    return Workers(found["live"], found["last"] and max(0.0, (now - found["last"]).total_seconds()))


def last_beat() -> Subquery:
    """To ride along on a query that a page makes anyway."""
    return Subquery(Heartbeat.objects.order_by("-seen_at").values("seen_at")[:1])


def is_stale(beat_at: datetime | None) -> bool:
    return beat_at is not None and timezone.now() - beat_at >= DEAD_AFTER


@sweep
def beat() -> None:
    """One read, and one write for the whole cluster when it is due."""
    cluster, now = f"{socket.gethostname()}:{os.getpgrp()}", timezone.now()
    last = Heartbeat.objects.filter(cluster=cluster).values_list("seen_at", flat=True).first()
    if last and now - EVERY < last <= now:
        return
    workers = cast(int, settings.Q_CLUSTER["workers"])
    Heartbeat.objects.bulk_create(
        [Heartbeat(cluster=cluster, workers=workers, seen_at=now)],
        update_conflicts=True,
        unique_fields=["cluster"],
        update_fields=["workers", "seen_at"],
    )
    if not last:
        Heartbeat.objects.filter(seen_at__lt=now - FORGOTTEN_AFTER).delete()


@receiver(post_spawn)
def beat_through_long_tasks(**details: Any) -> None:
    """While every worker waits for a judge or plays a trial, none runs a sweep."""
    threading.Thread(target=_beat_while_busy, daemon=True).start()


@receiver(pre_execute)
def task_started(**details: Any) -> None:
    _busy.set()


@receiver(post_execute_in_worker)
def task_ended(**details: Any) -> None:
    _busy.clear()


def _beat_while_busy() -> None:
    while True:
        time.sleep(EVERY.total_seconds())
        if not _busy.is_set():
            continue
        try:
            beat()
        except (DatabaseError, InterfaceError) as error:
            logger.warning("The heartbeat was not written: %s", error)
        finally:
            connection.close()
