"""What a piece of work costs PostgreSQL, beside what it costs the product."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from benchmarks.faults.machine import Machine
from benchmarks.faults.processes import all_processes
from tests.support.postgres import Postgres


class Meter:
    def __init__(self, postgres: Postgres, machines: Sequence[Machine], database: Any) -> None:
        self.machines, self.database = machines, database
        self.postmaster = int((postgres.folder / "data" / "postmaster.pid").read_text().split()[0])
        self.rows: list[str] = []

    def number(self, query: str) -> int:
        return int(self.database.execute(query).fetchone()[0])

    def wait_until_none(self, rows: str, seconds: int = 300) -> None:
        """Looks seldom, since looking is counted too."""
        deadline = time.monotonic() + seconds
        while self.number(f"SELECT count(*) FROM (SELECT 1 FROM {rows} LIMIT 1) found"):
            if time.monotonic() > deadline:
                raise RuntimeError(f"After {seconds} s there are still rows in {rows}.")
            time.sleep(0.25)

    def connections(self, name: str) -> int:
        return self.number(f"SELECT count(*) FROM pg_stat_activity WHERE application_name = '{name}'")

    @contextmanager
    def measuring(self, name: str, units: float) -> Iterator[None]:
        before = self._read()
        yield
        database, product, wal = (
            (now - then) / units for now, then in zip(self._read(), before, strict=True)
        )
        self.rows.append(
            f"  {name:<44}{database:>10.3f}{product:>10.3f}{database / product:>8.2f}{wal:>12,.0f}"
        )

    def report(self) -> None:
        print(f"  {'CPU-seconds and bytes of WAL for':<44}PostgreSQL   product   ratio         WAL")
        print(*self.rows, sep="\n", flush=True)

    def _read(self) -> tuple[float, float, int]:
        running, ours = all_processes(), {pid for machine in self.machines for pid in machine.sessions}
        return (
            sum(each.cpu_seconds for each in running if self.postmaster in (each.pid, each.parent)),
            sum(each.cpu_seconds for each in running if each.session in ours),
            self.number("SELECT pg_current_wal_lsn() - '0/0'"),
        )
