"""One installation of either product. What is done the same way to both is done here."""

import signal
import socket
import sqlite3
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import closing, suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import httpx
import psutil
import psycopg

from benchmarks.otlp_load import PROTOBUF, post
from benchmarks.versus.checks import require, wait_until
from benchmarks.versus.rules import Rule
from benchmarks.versus.workload import Workload


class Counts(NamedTuple):
    runs: int
    spans: int


class Product(ABC):
    data: Path
    sqlite_file: str

    def __init__(self, folder: Path, database_url: str | None) -> None:
        self.folder, self.database_url = folder, database_url
        self.process: subprocess.Popen[bytes] | None = None
        self.port = _free_pair_of_ports()
        self.url = f"http://127.0.0.1:{self.port}"
        # On loopback, compressing an answer only costs the server time.
        self.client = httpx.Client(
            base_url=self.url, headers={"Accept-Encoding": "identity"}, trust_env=False, timeout=120
        )

    @abstractmethod
    def launch(self) -> subprocess.Popen[bytes]:
        """In a session of its own, writing to `log` in the folder."""

    @abstractmethod
    def first_page(self) -> httpx.Response: ...

    @abstractmethod
    def counts(self) -> Counts: ...

    @abstractmethod
    def finish_indexing(self) -> None: ...

    @abstractmethod
    def prepare_scoring(self, name: str, rule: Rule, since: datetime) -> Callable[[], None]:
        """Does the set-up, and returns the timed part, which ends once every result is stored."""

    @abstractmethod
    def stored_verdicts(self, name: str) -> dict[str, float]: ...

    @abstractmethod
    def list_pages(self) -> dict[str, str]:
        """The address of each page that lists runs, by its name."""

    @abstractmethod
    def list_request(self, page: str, question: str) -> Callable[[], httpx.Response]:
        """The request whose answer holds that page's rows."""

    @property
    def running(self) -> bool:
        return self.process is not None and self.process.poll() is None

    def start(self) -> float:
        """The seconds from the command until a page is served."""
        started = time.perf_counter()
        self.process = self.launch()
        try:
            wait_until(self._serves, "the first page")
        except Exception:
            # Or the next row would take it for a server that is ready.
            self._kill(self.processes())
            raise
        return time.perf_counter() - started

    def _serves(self) -> bool:
        if not self.running:
            last_words = (self.folder / "log").read_text().strip().rpartition("\n")[2]
            require(False, f"The server ended at its start: {last_words}")
        try:
            self.first_page().raise_for_status()
        except httpx.TransportError:
            return False
        return True

    def processes(self) -> list[psutil.Process]:
        if not (self.process and self.running):
            return []
        parent = psutil.Process(self.process.pid)
        return [parent, *parent.children(recursive=True)]

    def stop(self) -> None:
        processes = self.processes()
        if self.process and processes:
            self.process.send_signal(signal.SIGINT)
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(30)
        self._kill(processes)

    def crash(self) -> None:
        """The server is frozen first, so that it writes nothing while its children are looked up."""
        assert self.process
        self.process.send_signal(signal.SIGSTOP)
        self._kill(self.processes())

    def _kill(self, processes: list[psutil.Process]) -> None:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        if self.process:
            self.process.wait()

    def send(self, workload: Workload) -> None:
        """One request at a time, until every span is acknowledged."""
        self.client.headers["Content-Type"] = PROTOBUF
        try:
            sent = sum(post(self.client, "/v1/traces", *request, 300)[0] for request in workload.requests)
        finally:
            del self.client.headers["Content-Type"]
        require(sent == workload.spans, f"Only {sent:,} of {workload.spans:,} spans were acknowledged.")

    def disk_bytes(self) -> int:
        """After a checkpoint and with no vacuum. The write-ahead log is reused, so it is left out."""
        if self.database_url:
            with psycopg.connect(self.database_url, autocommit=True) as connection:
                connection.execute("CHECKPOINT")
                [(database,)] = connection.execute("SELECT pg_database_size(current_database())")
        else:
            database = 0
            existing = f"{(self.data / self.sqlite_file).as_uri()}?mode=rw"
            with closing(sqlite3.connect(existing, uri=True, timeout=30)) as connection:
                checkpoint = "PRAGMA wal_checkpoint(TRUNCATE)"
                wait_until(lambda: not connection.execute(checkpoint).fetchall()[0][0], "a checkpoint")
        files = [path for path in self.data.rglob("*") if not path.name.endswith(("-wal", "-shm"))]
        return int(database) + sum(path.stat().st_size for path in files if path.is_file())


def _free_pair_of_ports() -> int:
    """Phoenix also listens on the port after its own."""
    while True:
        with socket.socket() as first, socket.socket() as second, suppress(OSError, OverflowError):
            first.bind(("127.0.0.1", 0))
            port: int = first.getsockname()[1]
            second.bind(("127.0.0.1", port + 1))
            return port
