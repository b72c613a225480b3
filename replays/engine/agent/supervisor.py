"""Follows running agents: copies their output, reports their exit, and leaves none behind."""

import os
import secrets
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from replays.engine.agent import process_tree

# Past the first MiB, only the end of each process's output is kept, since that explains a crash.
HEAD_BYTES = 1024 * 1024
TAIL_BYTES = 16 * 1024

# How long an agent gets between SIGTERM and SIGKILL.
GRACE_SECONDS = 1.0
# How long to wait for the output pipe to close. Only a process that we could not find keeps it open.
DRAIN_SECONDS = 1.0


def new_marker() -> str:
    return secrets.token_hex(12)


class AgentProcess:
    def __init__(self, pid: int, marker: str) -> None:
        self.pid, self.marker = pid, marker
        # None while it runs, and negative for a signal. Its children are gone by the time this is set.
        self.exit_code: int | None = None
        # Whether the process itself has gone, although its children may not have.
        self.has_stopped = False
        self.over = threading.Event()

    def end(self) -> None:
        """Ends the process and all its children, and waits for that. It is safe to call again."""
        if self.over.is_set():
            return
        process_tree.signal_group(self.pid, signal.SIGTERM)
        if not self.over.wait(GRACE_SECONDS):
            process_tree.kill_process_tree(self.pid, self.marker)
            self.over.wait()


@dataclass(frozen=True, slots=True)
class ExitHandlers:
    """They are called from another thread."""

    # When the process and its children are gone.
    over: Callable[[], None] = lambda: None
    # When the process has exited with success. Its children are killed once this returns.
    succeeded: Callable[[AgentProcess], None] = lambda _: None


class ProcessSupervisor:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running: list[AgentProcess] = []
        self._closed = False
        self._watchdog = subprocess.Popen(
            [sys.executable, "-I", "-S", process_tree.__file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )

    def adopt(
        self,
        pid: int,
        marker: str,
        wait: Callable[[], int],
        pipe: int,
        output: Path,
        on_exit: ExitHandlers,
    ) -> AgentProcess:
        """`pid` leads a session, and `pipe` carries its output."""
        process = AgentProcess(pid, marker)
        with self._lock:
            self._running.append(process)
            self._tell_watchdog(f"{pid} {marker}")
            too_late = self._closed
        reader = threading.Thread(target=copy_output, args=(pipe, output), daemon=True)

        def follow() -> None:
            reader.start()
            code, process.has_stopped = wait(), True
            if not code:
                on_exit.succeeded(process)
            process_tree.kill_process_tree(pid, marker)
            reader.join(DRAIN_SECONDS)
            with self._lock:
                self._running.remove(process)
                self._tell_watchdog(str(pid))
            process.exit_code = code
            process.over.set()
            on_exit.over()

        threading.Thread(target=follow, daemon=True).start()
        if too_late:
            process.end()
        return process

    def close(self) -> None:
        with self._lock:
            self._closed = True
            running = list(self._running)
        # End the newest first, because a warm agent's exit is reported by the fork server, which is older.
        for process in reversed(running):
            process.end()
        with self._lock:
            assert self._watchdog.stdin
            self._watchdog.stdin.close()
        self._watchdog.wait()

    def _tell_watchdog(self, line: str) -> None:
        assert self._watchdog.stdin
        with suppress(OSError, ValueError):
            self._watchdog.stdin.write(f"{line}\n".encode())


def copy_output(pipe: int, path: Path) -> None:
    """Output past the limit is read and dropped, so that the agent never blocks on a full pipe."""
    room = HEAD_BYTES - path.stat().st_size if path.exists() else HEAD_BYTES
    tail, beyond = b"", 0
    while chunk := os.read(pipe, 65536):
        head = chunk[: max(room, 0)]
        _append(path, head)
        room -= len(head)
        beyond += len(chunk) - len(head)
        tail = (tail + chunk[len(head) :])[-TAIL_BYTES:]
    os.close(pipe)
    if beyond > len(tail):
        tail = f"\n[Replayproof left out {beyond - len(tail):,} bytes of output here]\n".encode() + tail
    _append(path, tail)


def end_of_output(path: Path, size: int) -> str:
    with suppress(OSError), path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - size))
        return file.read().decode(errors="replace")
    return ""


def _append(path: Path, data: bytes) -> None:
    # A full disk must not stop the reading, or the agent would hang on its next print.
    if data:
        with suppress(OSError), path.open("ab") as file:
            file.write(data)
