"""The faults. Only `serve` and PostgreSQL are started again from here, as systemd would."""

import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from random import Random

import psycopg

from benchmarks.faults import processes
from benchmarks.faults.disk import SmallDisk
from benchmarks.faults.machine import Machine
from benchmarks.faults.processes import Process
from benchmarks.faults.records import Records
from tests.support.portal import eventually
from tests.support.postgres import Postgres

FULL_DISK = "fill the disk"


class Injuries:
    def __init__(
        self, machine: Machine, postgres: Postgres | None, disk: SmallDisk, records: Records, judge_port: int
    ) -> None:
        self.machine, self.postgres, self.disk, self.records = machine, postgres, disk, records
        self.by_name: dict[str, Callable[[], None]] = {
            "kill the web server": self._kill_server,
            "kill a worker in a paid call": lambda: self._kill_child(
                lambda each: processes.is_calling(each, judge_port)
            ),
            "kill a worker on the CPU": lambda: self._kill_child(processes.is_running_worker),
            "kill the idle worker": lambda: self._kill_child(processes.is_idle_worker),
            "kill the cluster's parent": lambda: self._kill(
                lambda leader: processes.cluster_parents(leader)[:1]
            ),
            "kill the cluster's sentinel": lambda: self._kill(
                lambda leader: processes.cluster_parents(leader)[1:]
            ),
        }
        if postgres:
            self.by_name["restart PostgreSQL, fast"] = lambda: self._restart_postgres("fast")
            self.by_name["restart PostgreSQL, immediate"] = lambda: self._restart_postgres("immediate")
        if not disk.refusal:
            self.by_name[FULL_DISK] = self._fill_disk

    def order(self, random: Random, faults: int) -> list[str]:
        """Each kind about as often as any other."""
        kinds = random.sample(list(self.by_name), len(self.by_name))
        return random.sample([kinds[each % len(kinds)] for each in range(faults)], faults)

    def _kill_server(self) -> None:
        self.machine.process.kill()
        self.machine.process.wait()
        self.machine.serve()

    def _kill_child(self, chosen: Callable[[Process], bool]) -> None:
        self._kill(lambda leader: list(filter(chosen, processes.cluster_children(leader))))

    def _kill(self, find: Callable[[int], list[Process]]) -> None:
        def killed() -> bool:
            for victim in find(self.machine.process.pid):
                with suppress(ProcessLookupError):
                    os.kill(victim.pid, signal.SIGKILL)
                    return True
            return False

        eventually(killed)

    def _restart_postgres(self, mode: str) -> None:
        assert self.postgres
        self.postgres.stop(mode)
        time.sleep(1)
        self.postgres.start(fsync="on")

    def _fill_disk(self) -> None:
        """Until a write has been refused, since a database first uses the room inside its own files."""
        seen = len(self.records.answers)
        with self.disk.full():
            eventually(
                lambda: any(
                    route.startswith("POST") and status >= 500
                    for route, status, _ in self.records.answers[seen:]
                )
            )
            time.sleep(2)
        if self.postgres:
            eventually(self._postgres_is_back)

    def _postgres_is_back(self) -> bool:
        """It shuts down if it has no room for its log of writes."""
        assert self.postgres
        if not (self.postgres.folder / "data" / "postmaster.pid").exists():
            self.postgres.start(fsync="on")
        with suppress(psycopg.OperationalError):
            return bool(self.machine.number("SELECT 1"))
        return False
