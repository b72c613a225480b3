"""Finds and kills every process that an agent started.

Run as a script, this is the watchdog, which does the same after the replay's own process is killed. It
therefore imports only the standard library.
"""

import os
import re
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

# Children inherit this variable, so it identifies even one that left the group and lost its parent.
MARKER_VARIABLE = "REPLAYPROOF_PROCESS"
SWEEPS = 50
HAS_PROC = sys.platform == "linux"
# A process's id, its parent's, its state, its program and its command line.
_Row = tuple[int, int, bytes, bytes, bytes]
_SCRIPT = re.compile(
    rb"\0-m\0([\w.]+)\0|\0-c\0from[\0 ]([\w.]+)[\0 ]import|[/\0 ]([\w.-]{1,80}\.(?:py|[cm]?[jt]s|sh|rb))[\0 ]"
)


def signal_group(leader: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, number)


def kill_process_tree(leader: int, marker: str) -> None:
    # Search before killing the group, while its children can still be recognised by their parents.
    found, killed = find_process_tree(leader, marker), set[int]()
    signal_group(leader, signal.SIGKILL)
    for _ in range(SWEEPS):
        if not found:
            return
        for pid in found:
            with suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal.SIGKILL)
        killed |= found
        # One of them may have forked meanwhile.
        found = find_process_tree(leader, marker) - killed


def find_process_tree(leader: int, marker: str) -> set[int]:
    """The processes in the leader's session or with its marker, and their descendants. Needs /proc."""
    needle = f"{MARKER_VARIABLE}={marker}\0".encode()
    found: set[int] = set()
    for pid in _started_after(leader):
        with suppress(OSError, ValueError):
            _, _, parent, session = _status(pid)
            if leader in (session, parent) or parent in found or needle in _read(f"/proc/{pid}/environ"):
                found.add(pid)
    return found


def ancestry_of(pid: int) -> Iterator[int | str]:
    """The session and the marker of the process, and then those of each of its ancestors. Needs /proc."""
    with suppress(OSError, ValueError):
        while pid > 1:
            _, _, parent, session = _status(pid)
            yield session
            _, _, rest = _read(f"/proc/{pid}/environ").partition(f"{MARKER_VARIABLE}=".encode())
            yield rest.partition(b"\0")[0].decode()
            pid = parent


class Program(NamedTuple):
    pid: int
    # Its script's name if it has one, since `python` would not tell two helpers apart.
    name: str
    # Those that belong to the agent.
    ancestors: frozenset[int]


def running_programs(leader: int, marker: str) -> list[Program]:
    """The leader and its tree, without the processes that have ended."""
    found: dict[int, Program] = {}
    listed = _listed_in_proc(leader, marker) if HAS_PROC else _listed_by_ps(leader)
    # Ids wrap around, and a parent must come before its children.
    for pid, parent_id, state, name, command in sorted(listed, key=lambda row: (row[0] < leader, row[0])):
        if not state.startswith(b"Z"):
            script, parent = _SCRIPT.search(command), found.get(parent_id)
            shown = next(filter(None, script.groups())) if script else name
            ancestors = parent.ancestors | {parent.pid} if parent else frozenset()
            found[pid] = Program(pid, shown.decode(errors="replace"), ancestors)
    return list(found.values())


def _listed_in_proc(leader: int, marker: str) -> Iterator[_Row]:
    for pid in {leader, *find_process_tree(leader, marker)}:
        with suppress(OSError, ValueError):
            name, state, parent, _ = _status(pid)
            yield pid, parent, state, name, _read(f"/proc/{pid}/cmdline")


def _listed_by_ps(leader: int) -> Iterator[_Row]:
    """The leader's group and its descendants."""
    fields = [word for name in ("pid", "ppid", "pgid", "stat", "args") for word in ("-o", f"{name}=")]
    lines = subprocess.check_output(["/bin/ps", "-Aww", *fields]).splitlines()
    rows, tree = [line.split() for line in lines], {leader}
    for pid, parent, group, state, *words in sorted(
        rows, key=lambda row: (int(row[0]) < leader, int(row[0]))
    ):
        if words and (int(group) == leader or int(parent) in tree):
            tree.add(int(pid))
            yield int(pid), int(parent), state, words[0].rpartition(b"/")[2], b"\0".join([*words, b""])


def _newest_process() -> int | None:
    with suppress(OSError, ValueError, IndexError):
        return int(_read("/proc/loadavg").split()[-1])
    return None


def _started_after(leader: int) -> list[int]:
    """The ids of later processes, oldest first. Ids count up and wrap around, so few of them need reading."""
    try:
        pids = sorted(int(name) for name in os.listdir("/proc") if name.isdigit())  # noqa: PTH208
    except OSError:
        return []
    newest = _newest_process() or leader
    later = [pid for pid in pids if pid > leader]
    return later + [pid for pid in pids if pid <= newest] if newest < leader else later


def _status(pid: int) -> tuple[bytes, bytes, int, int]:
    """The process's program, state, parent and session."""
    name, _, rest = _read(f"/proc/{pid}/stat").partition(b"(")[2].rpartition(b")")
    state, parent, _, session = rest.split()[:4]
    return name, state, int(parent), int(session)


def _read(path: str) -> bytes:
    return Path(path).read_bytes()


def run_watchdog() -> None:
    """Reads `leader marker` at each agent's start and `leader` at its end, until the replay has gone."""
    running: dict[int, str] = {}
    for line in sys.stdin:
        leader, _, marker = line.strip().partition(" ")
        if marker:
            running[int(leader)] = marker
        else:
            running.pop(int(leader), None)
    for pid, marker in running.items():
        kill_process_tree(pid, marker)


if __name__ == "__main__":
    run_watchdog()
