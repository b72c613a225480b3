"""Judged runs a second against workers, and the costs that say where one PostgreSQL runs out."""

import subprocess
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.faults.checks import Check, differences
from benchmarks.faults.client import PROTOBUF, Client
from benchmarks.faults.definitions import exact, free_evaluator, paid_evaluator
from benchmarks.faults.judge import slow_judge
from benchmarks.faults.machine import Machine
from benchmarks.faults.records import Records
from benchmarks.faults.stored import OPEN_WORK
from benchmarks.faults.traffic import allow_judging, new_run
from benchmarks.ingest import LOAD
from benchmarks.machines.costs import Meter
from benchmarks.machines.pair import two_machines
from tests.portal.traces.spans import run_id
from tests.support.postgres import Postgres
from tests.support.provider import ScriptedProvider

JUDGE_SECONDS = 1
RUNS_A_WORKER = 12
RUNS, SPANS_A_RUN = 2500, 8


def run_scaling(postgres: Postgres, folder: Path, steps: Sequence[int]) -> list[Check]:
    records = Records()
    with (
        ScriptedProvider(slow_judge(records, JUDGE_SECONDS)) as provider,
        two_machines(postgres, folder / "scaling", provider.url, workers=2) as machines,
        machines[0].database() as database,
    ):
        first, meter = machines[0], Meter(postgres, machines, database)
        # Nothing is killed here, so no call needs to be given up early.
        for machine in machines:
            del machine.env["REPLAYPROOF_JUDGE_TIMEOUT_SECONDS"]
        first.serve()
        client = Client([first.url], records, first.key)
        allow_judging(client)
        _measure_free_work(first, client, meter)
        client.export([span for trace in range(1, max(steps) * RUNS_A_WORKER + 1) for span in new_run(trace)])
        meter.wait_until_none(OPEN_WORK["runs to index"])
        print(f"A backfill with a scripted judge that takes {JUDGE_SECONDS} s, on both machines' workers")
        print("  workers  runs  judged/s  of the ideal  second cluster's workers and connections")
        for workers in steps:
            _restart(machines, workers)
            _judge(client, meter, workers)
        print("Where one PostgreSQL runs out")
        meter.report()
        _count_server_connections(first, client, meter)
        results = database.execute(
            "SELECT version.evaluator_id, subject_ref FROM evals_result own JOIN evals_evaluatorversion "
            "version ON version.id = own.evaluator_id WHERE attempt_id IS NOT NULL"
        ).fetchall()
        unanswered = "SELECT subject_ref, state, code FROM evals_paidattempt WHERE state <> 'answered'"
        for attempt in database.execute(unanswered):
            print("  An attempt had no verdict:", *attempt)
    wrong = differences(records.backfilled, records.calls) + differences(records.backfilled, results)
    return [Check("one call and one result a run, at every size", len(records.backfilled), wrong)]


def _measure_free_work(machine: Machine, client: Client, meter: Meter) -> None:
    client.write("POST", "evaluation/evaluators", free_evaluator("free"))
    target = ["--url", f"{machine.url}/v1/traces", "--header", f"X-API-Key: {machine.key}"]
    with meter.measuring("1,000 spans, stored and indexed", RUNS * SPANS_A_RUN / 1000):
        subprocess.run(
            [sys.executable, LOAD, *target, "--traces", str(RUNS)], check=True, capture_output=True
        )
        meter.wait_until_none(OPEN_WORK["runs to index"])
    with meter.measuring("1,000 results of a rule", RUNS / 1000):
        client.write("POST", "evaluation/backfills", {"evaluator": exact("free")})
        meter.wait_until_none(OPEN_WORK["backfill batches"])
    found = machine.get("/run-counts")["spans"], meter.number("SELECT count(*) FROM evals_result")
    if found != (RUNS * SPANS_A_RUN, RUNS):
        raise RuntimeError(f"Spans and results are {found}, so the costs would be wrong.")


def _restart(machines: Sequence[Machine], workers: int) -> None:
    """The second machine has workers only."""
    for machine, share in zip(machines, (workers - workers // 2, workers // 2), strict=True):
        machine.stop()
        machine.env["REPLAYPROOF_WORKERS"] = str(share)
    if workers > 1:
        machines[1].work()
    machines[0].serve()
    for machine in machines[: min(workers, 2)]:
        machine.wait_for_cluster()


def _judge(client: Client, meter: Meter, workers: int) -> None:
    name, runs = f"by{workers}", [run_id(trace) for trace in range(1, workers * RUNS_A_WORKER + 1)]
    client.write("POST", "evaluation/evaluators", paid_evaluator(name))
    client.records.backfilled |= {(name, run) for run in runs}
    with meter.measuring(f"1,000 judged results, workers: {workers}", len(runs) / 1000):
        client.write("POST", "evaluation/backfills", {"evaluator": exact(name), "filter": {"run_ids": runs}})
        started = time.monotonic()
        meter.wait_until_none(OPEN_WORK["backfill batches"])
        rate = len(runs) / (time.monotonic() - started)
    second = f"{workers // 2} and {meter.connections('second')}"
    print(
        f"  {workers:>7}{len(runs):>6}{rate:>10.2f}{rate * JUDGE_SECONDS / workers:>14.0%}  {second}",
        flush=True,
    )


def _count_server_connections(machine: Machine, client: Client, meter: Meter) -> None:
    """A lock on the table of keys keeps every thread that gets a request busy at once."""
    requests = [
        ("GET", "/api/v1/run-counts"),
        ("POST", "/v1/traces"),
        ("POST", "/api/v1/evaluation/backfills"),
    ]
    before = meter.connections("first")
    with ThreadPoolExecutor(96) as pool, machine.database() as locker, locker.transaction():
        locker.execute("LOCK TABLE core_apikey")
        for method, path in requests * 32:
            pool.submit(client.once, method, path, headers=PROTOBUF)
        time.sleep(3)
        client.once("GET", "/healthz")
        busy = meter.connections("first")
    workers = machine.env["REPLAYPROOF_WORKERS"]
    print(f"  One server (workers: {workers}) held {before} connections, and {busy} with its threads busy.")
