"""The queue from which a cluster's workers take tasks, made to outlive any one of them."""

import fcntl
import tempfile
from typing import ClassVar

from django_q.queues import Queue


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
