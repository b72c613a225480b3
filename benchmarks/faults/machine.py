"""One installation of the product, with a data folder of its own and a port that it keeps."""

import os
import signal
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import psycopg

from benchmarks.faults.definitions import MODEL
from benchmarks.faults.processes import cluster_children, in_session
from tests.support.portal import ALL_SCOPES, PASSWORD, Portal, eventually

PERSON = "support@example.com"
SETTINGS = {
    "REPLAYPROOF_SECRET_KEY": "shared by the machines of one throwaway benchmark, and by nothing else",
    "REPLAYPROOF_JUDGE_MODEL": MODEL,
    # Shorter than the defaults, so that work reaches the workers between two faults. Leases keep theirs.
    "REPLAYPROOF_SAMPLER_SLOT_SECONDS": "1",
    "REPLAYPROOF_QUIET_SECONDS": "1",
    "REPLAYPROOF_JUDGE_TIMEOUT_SECONDS": "10",
}


class Machine(Portal):
    def __init__(self, folder: Path, database_url: str | None, judge_url: str, workers: int) -> None:
        folder.mkdir(exist_ok=True)
        super().__init__(folder, database_url)
        self.database_url = database_url
        self.env |= SETTINGS | {"REPLAYPROOF_JUDGE_BASE_URL": judge_url, "REPLAYPROOF_WORKERS": str(workers)}
        self.port = 0
        # Of every command that it has launched.
        self.sessions: list[int] = []
        self.earlier_logs = ""

    def install(self) -> str:
        """A project and its admin. Gives a key."""
        self.json("admin", "create-project", "support")
        role = ["--project", "support", "--role", "admin"]
        self.json("admin", "create-user", PERSON, *role, REPLAYPROOF_PASSWORD=PASSWORD)
        scopes = f"{ALL_SCOPES},limits:write,mcp:read"
        self.key = self.json("admin", "create-key", "--project", "support", "--scopes", scopes)["key"]
        return str(self.key)

    def serve(self) -> None:
        self._launch("serve", "--port", str(self.port))
        self.url = self.env["REPLAYPROOF_URL"] = self.wait_for(r"http://127\.0\.0\.1:\d+(?=\. )")
        self.port = int(self.url.rpartition(":")[2])

    def work(self) -> None:
        self._launch("worker")
        self.wait_for("workers are running")

    def wait_for_cluster(self) -> None:
        expected = int(self.env["REPLAYPROOF_WORKERS"]) + 2
        eventually(lambda: len(cluster_children(self.process.pid)) == expected)

    def _launch(self, *arguments: str) -> None:
        self.earlier_logs += self.log if self.process else ""
        self.launch(self.command, *arguments)
        self.sessions.append(self.process.pid)

    def lose_power(self) -> None:
        """Every process at once, with no chance to finish anything."""
        for group in {each.group for each in in_session(self.process.pid)}:
            with suppress(ProcessLookupError):
                os.killpg(group, signal.SIGKILL)
        self.process.wait()

    def orphans(self) -> list[int]:
        """What is left of the commands that have ended."""
        running = self.process.pid if self.process and self.process.poll() is None else None
        return [each.pid for leader in self.sessions if leader != running for each in in_session(leader)]

    def close(self) -> None:
        if self.process and self.process.poll() is None:
            self.lose_power()
        for pid in self.orphans():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    @contextmanager
    def database(self) -> Iterator[Any]:
        path = Path(self.env["REPLAYPROOF_HOME"]) / "replayproof.sqlite3"
        with closing(
            psycopg.connect(self.database_url, autocommit=True)
            if self.database_url
            else sqlite3.connect(path, timeout=60, isolation_level=None)
        ) as connection:
            yield connection

    def number(self, query: str) -> Any:
        with self.database() as connection:
            return connection.execute(query).fetchone()[0]
