"""The processes that a launched command has started, read from Linux's /proc."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Process:
    pid: int
    parent: int
    group: int
    session: int
    state: str
    threads: int
    # With that of the children which it has waited for.
    cpu_seconds: float


def all_processes() -> list[Process]:
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            stat = (folder / "stat").read_text().rpartition(")")[2].split()
            parent, group, session = map(int, stat[1:4])
            cpu = sum(map(int, stat[11:15])) / os.sysconf("SC_CLK_TCK")
            found.append(Process(int(folder.name), parent, group, session, stat[0], int(stat[17]), cpu))
    return [each for each in found if each.state != "Z"]


def in_session(leader: int) -> list[Process]:
    """A command is launched in a session of its own, so these are it and its descendants."""
    return [each for each in all_processes() if each.session == leader]


def cluster_parents(leader: int) -> list[Process]:
    """The process that the supervisor started, then django-q2's sentinel, which forks the workers."""
    family = in_session(leader)
    started = [each for each in family if each.parent == leader and each.pid == each.group]
    return started + [each for each in family if started and each.parent == started[0].pid]


def cluster_children(leader: int) -> list[Process]:
    """The workers, with the one process that fetches tasks and the one that collects their results."""
    sentinels = [each.pid for each in cluster_parents(leader)[1:]]
    return [each for each in in_session(leader) if each.parent in sentinels]


def is_idle_worker(process: Process) -> bool:
    """The one that waits on the queue. The collector waits on a pipe too, but has no heartbeat thread."""
    with suppress(OSError):
        return process.threads > 1 and "pipe_read" in Path(f"/proc/{process.pid}/wchan").read_text()
    return False


def is_running_worker(process: Process) -> bool:
    """Only a worker has three threads: its own, its heartbeat's, and the one that sends results."""
    return process.threads >= 3 and process.state == "R"


def is_calling(process: Process, port: int) -> bool:
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    sockets = {f"socket:[{row[9]}]" for row in rows if row[2].endswith(f":{port:04X}")}
    with suppress(OSError):
        return any(str(each.readlink()) in sockets for each in Path(f"/proc/{process.pid}/fd").iterdir())
    return False


def peak_memory_mib(pid: int) -> int:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) >> 10 for line in lines if line.startswith("VmHWM:"))
