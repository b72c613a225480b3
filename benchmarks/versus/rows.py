"""How each row is measured."""

import re
import time
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import NamedTuple

import httpx

from benchmarks.versus import goals
from benchmarks.versus.bench import Bench, Ingest, ingest
from benchmarks.versus.browser import new_browser
from benchmarks.versus.checks import require
from benchmarks.versus.goals import Figure, Line, NotMeasured, Outcome
from benchmarks.versus.ours import Replayproof
from benchmarks.versus.product import Product
from benchmarks.versus.rules import NO_ERRORS, TOOL_ORDER, Rule
from benchmarks.versus.workload import Workload

LIST_REQUESTS_A_REPEAT = 3
# The shorter of the two products' first pages.
LEAST_ROWS = 30
# How long a count must stand still after a crash before the spans that it lacks are called lost.
RECOVERY_SECONDS = 3


def ingest_rate(bench: Bench) -> list[Outcome]:
    done, spans = bench.first_ingest, bench.inputs.generated.spans
    note = (
        f"{spans:,} spans readable after {done.seconds:.2f} s, indexed after {done.seconds_to_search:.2f} s"
    )
    return [Figure(spans / done.seconds, note)]


def disk(bench: Bench) -> list[Outcome]:
    return [_bytes_a_span(bench.first_ingest, bench.inputs.generated)]


def tau_disk(bench: Bench) -> list[Outcome]:
    if not bench.inputs.tau_bench:
        return [NotMeasured("Name its folder with --tau-bench.", failed=False)]
    workload = bench.inputs.tau
    with bench.new_installation() as product:
        return [_bytes_a_span(ingest(product, workload), workload)]


def start(bench: Bench) -> list[Outcome]:
    seconds = bench.restarts
    return [Figure(median(seconds), _each(seconds, "s", 2))]


def idle_memory(bench: Bench) -> list[Outcome]:
    _ = bench.restarts
    product = bench.running()
    time.sleep(bench.sizes.idle_seconds)
    megabytes = [process.memory_full_info().pss / 1e6 for process in product.processes()]
    require(megabytes, "The server ended while idle.")
    return [Figure(sum(megabytes), f"by process: {_each(megabytes, 'MB')}")]


def scoring(label: str, rule: Rule, bench: Bench) -> list[Outcome]:
    product, workload, runs = bench.filled(), bench.inputs.generated, bench.sizes.scored_runs
    expected, rates = workload.verdicts_of_newest(runs, rule), []
    for attempt in range(bench.sizes.repeat):
        name = f"{label}_{attempt}"
        score = product.prepare_scoring(name, rule, workload.start_of_newest(runs))
        started = time.perf_counter()
        score()
        rates.append(runs / (time.perf_counter() - started))
        stored = product.stored_verdicts(name)
        wrong = sum(stored.get(run) != expected.get(run) for run in stored.keys() | expected.keys())
        require(not wrong, f"{wrong:,} verdicts are missing, extra or wrong, for {runs:,} runs.")
    passed = sum(expected.values())
    return [
        Figure(median(rates), f"{_each(rates, 'runs/s')}; {passed:,.0f} of {runs:,} pass, as they should")
    ]


def cold_load(bench: Bench) -> list[Outcome]:
    product = bench.filled()
    with new_browser(dict(product.client.cookies)) as browser:
        loads = {
            name: [browser.cold_load(product.url + page, _question(bench)) for _ in range(bench.sizes.repeat)]
            for name, page in product.list_pages().items()
        }
    best, note = _fastest({name: [load.milliseconds for load in each] for name, each in loads.items()})
    load = loads[best.name][-1]
    unpacked = f"{load.unpacked_script_bytes / 1000:,.0f} KB unpacked"
    return [Figure(best.milliseconds, note), Figure(load.script_bytes / 1000, unpacked)]


def list_time(bench: Bench) -> list[Outcome]:
    """The one uneven row: the goal sets Phoenix's short list against a far longer one of ours."""
    if bench.install is not Replayproof:
        return _list_time(bench, bench.filled())
    with bench.new_installation() as product:
        assert isinstance(product, Replayproof)
        ingest(product, bench.inputs.generated)
        product.grow(bench.sizes.list_runs)
        return _list_time(bench, product)


def _list_time(bench: Bench, product: Product) -> list[Outcome]:
    pages = product.list_pages().items()
    requests = {name: product.list_request(page, _question(bench)) for name, page in pages}
    runs, count = product.counts().runs, LIST_REQUESTS_A_REPEAT * bench.sizes.repeat
    # The first request only warms the server.
    times = {name: [_time_list(each, runs) for _ in range(count + 1)][1:] for name, each in requests.items()}
    best, note = _fastest(times)
    return [Figure(best.milliseconds, f"at {runs:,} runs; {note}")]


def lost_in_crash(bench: Bench) -> list[Outcome]:
    product, workload = bench.running(), bench.inputs.before_crash
    before = product.counts().spans
    product.send(workload)
    product.crash()
    product.start()
    kept = _settled_spans(product) - before
    require(kept <= workload.spans, f"{kept:,} spans were stored, and only {workload.spans:,} sent.")
    return [Figure(workload.spans - kept, f"of {workload.spans:,}")]


def _settled_spans(product: Product) -> int:
    earlier = None
    while (spans := product.counts().spans) != earlier:
        earlier = spans
        time.sleep(RECOVERY_SECONDS)
    return spans


def _bytes_a_span(done: Ingest, workload: Workload) -> Figure:
    sent = sum(len(body) for body, _ in workload.requests) / workload.spans
    note = f"{done.disk_bytes / 1e6:,.1f} MB for {workload.spans:,} spans, sent as {sent:,.0f} bytes each"
    return Figure(done.disk_bytes / workload.spans, note)


def _question(bench: Bench) -> str:
    """Enough to know the newest run's row by, and too little for a list to cut short."""
    return bench.inputs.generated.newest_question[:30]


def _time_list(request: Callable[[], httpx.Response], runs: int) -> float:
    started = time.perf_counter()
    answer = request()
    milliseconds = (time.perf_counter() - started) * 1000
    listed = set(re.findall(r"\b[0-9a-f]{32}\b", answer.raise_for_status().text))
    require(len(listed) >= min(runs, LEAST_ROWS), f"The list named only {len(listed)} runs.")
    return milliseconds


class PageTime(NamedTuple):
    milliseconds: float
    name: str


def _fastest(times: dict[str, list[float]]) -> tuple[PageTime, str]:
    """A product with several lists of runs is judged by its fastest."""
    medians = sorted(PageTime(median(each), name) for name, each in times.items())
    notes = [
        f"{name} {ms:,.0f} ms ({min(times[name]):,.0f} to {max(times[name]):,.0f})" for ms, name in medians
    ]
    return medians[0], ", ".join(notes)


def _each(values: list[float], unit: str, places: int = 0) -> str:
    return " / ".join(f"{value:,.{places}f}" for value in values) + f" {unit}"


class Row(NamedTuple):
    lines: list[Line]
    measure: Callable[[Bench], list[Outcome]]


# In the order of measuring. Scoring adds to what the lists show, and the crash adds runs, so both come late.
ROWS = {
    row.lines[0].name: row
    for row in [
        Row([goals.TAU_DISK], tau_disk),
        Row([goals.INGEST], ingest_rate),
        Row([goals.DISK], disk),
        Row([goals.START], start),
        Row([goals.MEMORY], idle_memory),
        Row([goals.COLD_LOAD, goals.SCRIPT], cold_load),
        Row([goals.LIST], list_time),
        Row([goals.SIMPLE_RULE], partial(scoring, "no_errors", NO_ERRORS)),
        Row([goals.TOOL_RULE], partial(scoring, "tool_order", TOOL_ORDER)),
        Row([goals.LOST], lost_in_crash),
    ]
}
