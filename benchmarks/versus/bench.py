"""One product on one database. The rows share an installation, since Phoenix takes minutes to fill it."""

import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from benchmarks.otlp_load import make_spans
from benchmarks.versus.checks import PATIENCE_SECONDS, require
from benchmarks.versus.product import Counts, Product
from benchmarks.versus.tau_bench import tau_spans
from benchmarks.versus.workload import Workload
from tests.support.postgres import Postgres, find_programs

Install = Callable[[Path, str | None], Product]


@dataclass(frozen=True)
class Sizes:
    traces: int = 2500
    scored_runs: int = 2000
    list_runs: int = 250_000
    tau_runs: int = 200
    repeat: int = 3
    idle_seconds: int = 15


@dataclass
class Inputs:
    """Made once, so that each product gets the same bytes."""

    sizes: Sizes
    tau_bench: Path | None

    @cached_property
    def end(self) -> int:
        """Leaves a second for each run that is copied later, within the week that Phoenix's lists show."""
        return int(time.time()) - min(self.sizes.list_runs, 5 * 24 * 3600)

    @cached_property
    def generated(self) -> Workload:
        return Workload(make_spans(1, self.sizes.traces, self.end))

    @cached_property
    def before_crash(self) -> Workload:
        return Workload(make_spans(2, self.sizes.traces, self.end))

    @cached_property
    def tau(self) -> Workload:
        assert self.tau_bench
        return Workload(tau_spans(self.tau_bench, self.sizes.tau_runs, self.end), spans_a_request=128)


@dataclass(frozen=True)
class Ingest:
    seconds: float
    seconds_to_search: float
    disk_bytes: int


def ingest(product: Product, workload: Workload) -> Ingest:
    """Into an empty installation."""
    empty = product.disk_bytes()
    started = time.perf_counter()
    product.send(workload)
    _wait_until_readable(product, Counts(workload.runs, workload.spans), started)
    readable = time.perf_counter() - started
    product.finish_indexing()
    return Ingest(readable, time.perf_counter() - started, product.disk_bytes() - empty)


def _wait_until_readable(product: Product, expected: Counts, started: float) -> None:
    """Counting takes time from a server that is still writing, so it is asked seldom until near the end."""
    stored, progressed = 0, time.perf_counter()
    while (counts := product.counts()) != expected:
        now = time.perf_counter()
        if counts.spans > stored:
            stored, progressed = counts.spans, now
        require(now - progressed < PATIENCE_SECONDS, f"The counts stopped at {counts}, short of {expected}.")
        left = (now - started) * (expected.spans - stored) / stored if stored else 1
        time.sleep(min(max(left / 4, 0.01), 5))


class Bench(ExitStack):
    def __init__(self, install: Install, database: str, inputs: Inputs) -> None:
        super().__init__()
        self.install, self.database, self.inputs, self.sizes = install, database, inputs, inputs.sizes
        self._ingest_began = False

    @contextmanager
    def new_installation(self) -> Iterator[Product]:
        with ExitStack() as stack:
            folder, url = Path(stack.enter_context(tempfile.TemporaryDirectory())), None
            if self.database == "postgresql":
                require(find_programs(), "PostgreSQL is not installed.")
                postgres = Postgres(folder)
                postgres.start(fsync="on")
                stack.callback(postgres.stop)
                url = postgres.create_database("benchmark")
            product = self.install(folder, url)
            stack.callback(product.client.close)
            stack.callback(product.stop)
            product.start()
            yield product

    def running(self) -> Product:
        if not self._shared.running:
            self._shared.start()
        return self._shared

    def filled(self) -> Product:
        """Running, and holding the generated spans."""
        _ = self.first_ingest
        return self.running()

    @cached_property
    def first_ingest(self) -> Ingest:
        require(not self._ingest_began, "It needs the ingest, which failed.")
        self._ingest_began = True
        return ingest(self.running(), self.inputs.generated)

    @cached_property
    def restarts(self) -> list[float]:
        """The seconds that each took. The last leaves a server that has done no work yet."""
        product, seconds = self.filled(), []
        for _ in range(self.sizes.repeat):
            product.stop()
            seconds.append(product.start())
        require(product.counts().spans == self.inputs.generated.spans, "Spans were gone after a restart.")
        return seconds

    @cached_property
    def _shared(self) -> Product:
        return self.enter_context(self.new_installation())
