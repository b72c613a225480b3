"""The product as a benchmark runs it: default settings, and a database that syncs to disk."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tests.support.portal import Portal
from tests.support.postgres import Postgres, find_programs


def installed_databases() -> list[str]:
    return ["sqlite", "postgresql"] if find_programs() else ["sqlite"]


@contextmanager
def new_server(database: str) -> Iterator[Portal]:
    with tempfile.TemporaryDirectory() as name:
        postgres = Postgres(Path(name)) if database == "postgresql" else None
        if postgres:
            postgres.start(fsync="on")
        portal = Portal(Path(name), postgres and postgres.create_database("benchmark"))
        try:
            yield portal.add_project().start()
        finally:
            portal.stop()
            if postgres:
                postgres.stop()
