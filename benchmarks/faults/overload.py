"""Bounded bursts of more than the server can take. Each must be refused cleanly, and then pass."""

import asyncio
import gzip
import json
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import NamedTuple
from urllib.parse import urlencode

import psycopg

from benchmarks.faults.checks import Check, check_answers
from benchmarks.faults.client import PROTOBUF
from benchmarks.faults.machine import PERSON, Machine
from benchmarks.faults.processes import peak_memory_mib
from benchmarks.faults.records import Records
from benchmarks.faults.traffic import LIST_RUNS, MCP_HEADERS, Traffic, new_run
from tests.portal.traces.spans import request
from tests.support.portal import PASSWORD

MOST_MEMORY_MIB = 1536
LARGE_BODY_MIB = 48


class Shot(NamedTuple):
    method: str
    path: str
    headers: dict[str, str]
    body: bytes = b""


class Overload:
    def __init__(self, machine: Machine, traffic: Traffic) -> None:
        self.machine, self.traffic, self.records = machine, traffic, Records()
        self.key = {"X-API-Key": machine.key}
        cookies = traffic.person.http.cookies
        self.session = {"Cookie": "; ".join(f"{name}={value}" for name, value in cookies.items())}
        self.shortfalls: list[str] = []
        self.bursts = 0

    def run(self) -> list[Check]:
        # The first run again, so that nothing is added to what the other checks expect.
        repeat = request(*new_run(1, "umbrella")).SerializeToString()
        small = Shot("POST", "/v1/traces", self.key | PROTOBUF, repeat)
        # Concatenated messages are one message. This is a field that readers keep and do not know.
        padding = b"\x7a\x80\x80\x40" + bytes(2**20)
        large = small._replace(body=repeat + padding * LARGE_BODY_MIB)
        packed = large._replace(
            headers=large.headers | {"Content-Encoding": "gzip"}, body=gzip.compress(large.body)
        )
        self._burst("600 small exports", [small] * 600)
        self._burst(f"40 exports of {LARGE_BODY_MIB} MiB", [large] * 40)
        self._burst(f"40 that unpack to {LARGE_BODY_MIB} MiB", [packed] * 40, must_refuse=False)
        with self._database_taken() as name:
            self._burst(
                name, [small, *self._other_doors()] * 12, stays_readable=not self.machine.database_url
            )
        self._burst("afterwards", [small, *self._other_doors()[1:]], must_refuse=False, must_pass=True)
        memory = peak_memory_mib(self.machine.process.pid)
        print(f"  The web server's peak memory was {memory:,} MiB.")
        answers = check_answers(self.records)
        unanswered = [f"{route} got no answer" for route, status, _ in self.records.answers if not status]
        return [
            Check(f"overload: {answers.name}", answers.examined, answers.violations + unanswered),
            Check("overload: bursts refused, and pages served", self.bursts, self.shortfalls),
            Check(
                f"overload: memory under {MOST_MEMORY_MIB:,} MiB",
                1,
                [f"{memory} MiB"] * (memory > MOST_MEMORY_MIB),
            ),
        ]

    def _other_doors(self) -> list[Shot]:
        token = self.traffic.person.http.cookies["csrftoken"]
        form = urlencode({"login": PERSON, "password": PASSWORD, "csrfmiddlewaretoken": token}).encode()
        signing_in = {"Cookie": f"csrftoken={token}", "Content-Type": "application/x-www-form-urlencoded"}
        calling = self.key | MCP_HEADERS | {"Content-Type": "application/json"}
        return [
            Shot("POST", "/accounts/login/", signing_in, form),
            Shot("POST", "/mcp", calling, json.dumps(LIST_RUNS).encode()),
            Shot("GET", "/p/support/", self.session),
            Shot("GET", "/api/v1/run-counts", self.key),
        ]

    @contextmanager
    def _database_taken(self) -> Iterator[str]:
        with ExitStack() as stack:
            database = stack.enter_context(self.machine.database())
            if not self.machine.database_url:
                database.execute("BEGIN IMMEDIATE")
                yield "SQLite locked by another program"
                return
            # Threads keep their connections, so those are ended before every place is taken.
            database.execute(
                "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity "
                "WHERE datname = current_database() AND pid <> pg_backend_pid()"
            )
            with suppress(psycopg.OperationalError):
                for _ in range(int(database.execute("SHOW max_connections").fetchone()[0])):
                    stack.enter_context(self.machine.database())
            yield "PostgreSQL at max_connections"

    def _burst(
        self,
        name: str,
        shots: list[Shot],
        must_refuse: bool = True,
        must_pass: bool = False,
        stays_readable: bool = True,
    ) -> None:
        statuses, probes = asyncio.run(self._fire(shots))
        slowest = max(seconds for _, seconds in probes)
        counts = ", ".join(f"{number} x {status}" for status, number in sorted(statuses.items()))
        print(
            f"  {name}: {counts}; the slowest of {len(probes)} pages beside it took {slowest:.1f} s",
            flush=True,
        )
        self.bursts += 1
        if must_refuse and not statuses[503]:
            self.shortfalls.append(f"{name}: nothing was refused, so it was no overload")
        if must_pass and set(statuses) != {200}:
            self.shortfalls.append(f"{name}: the server has not recovered")
        if stays_readable and (failed := {status for status, _ in probes} - {200}):
            self.shortfalls.append(f"{name}: a page or /healthz answered {failed}")

    async def _fire(self, shots: list[Shot]) -> tuple[Counter[int], list[tuple[int, float]]]:
        burst = asyncio.gather(*map(self._ask, shots))
        probes = []
        while not burst.done():
            for probe in Shot("GET", "/healthz", {}), Shot("GET", "/p/support/", self.session):
                started = time.monotonic()
                probes.append((await self._ask(probe), time.monotonic() - started))
            await asyncio.wait([burst], timeout=1)
        return Counter(await burst), probes

    async def _ask(self, shot: Shot) -> int:
        """On a bare connection, since httpx spends more on a burst than the server does."""
        status, head = 0, b""
        with suppress(OSError, asyncio.IncompleteReadError):
            async with asyncio.timeout(120):
                reader, writer = await asyncio.open_connection("127.0.0.1", self.machine.port)
                with closing(writer):
                    headers = {"Host": "127.0.0.1", "Content-Length": len(shot.body), **shot.headers}
                    lines = [
                        f"{shot.method} {shot.path} HTTP/1.1",
                        *(f"{name}: {value}" for name, value in headers.items()),
                    ]
                    writer.write("\r\n".join([*lines, "", ""]).encode())
                    answer = asyncio.create_task(reader.readuntil(b"\r\n\r\n"))
                    for start in range(0, len(shot.body), 2**18):
                        if not answer.done():
                            writer.write(shot.body[start : start + 2**18])
                            await writer.drain()
                    head = await answer
                    status = int(head.split()[1])
        self.records.answers.append((f"{shot.method} {shot.path}", status, b"retry-after:" in head.lower()))
        return status
