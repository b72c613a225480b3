"""The database is the record of what is left to do. The queue only wakes workers."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

from django.conf import settings
from django.core.cache import cache
from django.db import transaction
from django.db.models import QuerySet
from django.utils.module_loading import import_string
from django_q.tasks import async_task

# A wake-up that is lost with a dead worker stops holding back others after this long.
WAKE_UP_SECONDS = 20
TURN_SECONDS = 2

Work = TypeVar("Work")

SWEEPS: list[Callable[[], None]] = []

logger = logging.getLogger(__name__)


def wake(task: Callable[..., None], *arguments: int) -> None:
    """Have a worker run the task once this transaction commits, unless the same call already waits."""
    path = f"{task.__module__}.{task.__name__}"
    # Robust: the work is already recorded, and a sweep finds it if the wake-up fails.
    transaction.on_commit(lambda: _enqueue(path, *arguments), robust=True)


def wake_workers(task: Callable[[int], None], work: QuerySet[Any]) -> None:
    """As many workers as there is work for. The task's argument only tells their wake-ups apart."""
    for worker in range(work[: settings.Q_CLUSTER["workers"]].count()):
        wake(task, worker)


def one_turn(claim: Callable[[], Work | None]) -> Iterator[Work]:
    """Claims work for a short while, and then lets other tasks have the worker."""
    ends = time.monotonic() + TURN_SECONDS
    while time.monotonic() < ends and (work := claim()):
        yield work


def sweep(find_work: Callable[[], None]) -> Callable[[], None]:
    """Register a quick check that every cluster runs every few seconds to pick up abandoned work."""
    SWEEPS.append(find_work)
    return find_work


@contextmanager
def _log_failure() -> Iterator[None]:
    """Log the exception as an object, so the log can leave out its text. django-q2 would keep only text."""
    try:
        yield
    except BaseException:
        logger.exception("A worker's task failed.")
        raise


@_log_failure()
def run_sweeps() -> None:
    """One that fails, as a write does on a full disk, holds up none of the others."""
    with ExitStack() as sweeps:
        for find_work in reversed(SWEEPS):
            sweeps.callback(find_work)


@_log_failure()
def run_woken(path: str, *arguments: int) -> None:
    """The queue stores this function's path, also across an upgrade, so it must not move."""
    cache.delete(_waiting(path, *arguments))
    try:
        task = import_string(path)
    except ImportError:
        # An earlier release queued this under a name that has moved. The sweeps find the same work.
        run_sweeps()
    else:
        task(*arguments)


def _enqueue(path: str, *arguments: int) -> None:
    waiting = _waiting(path, *arguments)
    if waiting not in cache and cache.add(waiting, True, WAKE_UP_SECONDS):
        async_task(f"{__name__}.run_woken", path, *arguments)


def _waiting(path: str, *arguments: int) -> str:
    return ":".join(["waiting", path, *map(str, arguments)])
