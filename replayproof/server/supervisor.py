"""Keeps one django-q2 cluster alive.

A worker that dies while it holds one of the queues' locks hangs a cluster, and a dead parent leaves orphans.
So it runs in a process group of its own, which is ended whole and started again when its heartbeat stops.
"""

import os
import select
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from replayproof.cli.output import warn

STARTING_SECONDS = 60
STALL_SECONDS = 15
STOPPING_SECONDS = 5


@contextmanager
def supervised_cluster() -> Iterator[None]:
    stopping = threading.Event()
    supervisor = threading.Thread(target=_supervise, args=[stopping])
    try:
        supervisor.start()
        yield
    finally:
        stopping.set()
        supervisor.join()


def _supervise(stopping: threading.Event) -> None:
    while not stopping.is_set():
        beats, cluster_end = os.pipe()
        # -P keeps the current folder, and any `evals` in it, off the path.
        command = [sys.executable, "-P", "-m", "replayproof.server.cluster", str(cluster_end)]
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, pass_fds=[cluster_end], process_group=0
        ) as cluster:
            _watch(cluster, beats, stopping)
            if stopping.is_set():
                # Closing its input asks it to stop.
                with suppress(subprocess.TimeoutExpired):
                    cluster.communicate(timeout=STOPPING_SECONDS)
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(cluster.pid, signal.SIGKILL)
        os.close(beats)
        os.close(cluster_end)
        if not stopping.wait(1):
            warn("The workers stopped or stalled. Starting them again.")


def _watch(cluster: "subprocess.Popen[bytes]", beats: int, stopping: threading.Event) -> None:
    # Imported late, because this module is imported before Django is set up.
    from portal.site.heartbeats import HeartbeatRecorder

    recorder = HeartbeatRecorder(cluster.pid)
    deadline = time.monotonic() + STARTING_SECONDS
    while not stopping.is_set() and cluster.poll() is None and time.monotonic() < deadline:
        if select.select([beats], [], [], 0.2)[0]:
            os.read(beats, 4096)
            recorder.beat_received()
            deadline = time.monotonic() + STALL_SECONDS
