"""Two installations that share a PostgreSQL database and nothing else."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from benchmarks.faults.machine import Machine
from tests.support.postgres import Postgres

NAMES = ("first", "second")


@contextmanager
def two_machines(postgres: Postgres, folder: Path, judge_url: str, workers: int) -> Iterator[list[Machine]]:
    folder.mkdir()
    url = postgres.create_database(folder.name)
    machines = [Machine(folder / name, url, judge_url, workers) for name in NAMES]
    for machine, name in zip(machines, NAMES, strict=True):
        # So that the provider and PostgreSQL can tell the two apart.
        machine.env |= {"REPLAYPROOF_JUDGE_API_KEY": f"scripted-{name}", "PGAPPNAME": name}
    with closing(machines[0]), closing(machines[1]):
        machines[1].key = machines[0].install()
        yield machines
