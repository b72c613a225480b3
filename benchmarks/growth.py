"""How much slower the product gets with ten times the runs, and how reviewers fare under load."""

import argparse
import json
import os
import statistics
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from uuid import uuid4

import httpx

from benchmarks import many_runs, otlp_load
from benchmarks.growth_reviewer import Reviewer
from benchmarks.servers import installed_databases, new_server
from tests.support.portal import DIRECT, PASSWORD, Portal, eventually
from tests.support.remote import Remote

MOST_SLOWDOWN = 2
REVIEWER, VIEWER = "support@example.com", "viewer@example.com"
INSIDE = "benchmarks.growth_inside"
INGEST = "Ingest, 1,000 spans"
RUNS_AN_INGEST = 500
QUEUE_ITEMS = 1000
# Each load gets new trace ids.
_seeds = count(1000, 100)


def add_evaluator(api: Remote, name: str, word: str) -> dict[str, str | int]:
    config = {"aggregation": "all", "assertions": [{"field": "run.output", "op": "contains", "value": word}]}
    definition = {
        "evaluator_id": name,
        "kind": "EVALUATOR_KIND_DETERMINISTIC",
        "config_json": json.dumps(config),
    }
    api.write("/evaluation/evaluators", definition)
    return {"evaluator_id": name, "version": 1}


def start_backfill(api: Remote, name: str, **options: str) -> str:
    """Returns the route that tells its progress."""
    wanted = {"evaluator": add_evaluator(api, name, "password"), **options}
    return f"/evaluation/backfills/{api.write('/evaluation/backfills', wanted)['backfill_id']}"


def prepare(portal: Portal, room_for: int) -> str:
    """A seed in which every run and every conversation is scored, a sampling rule, and a blind queue's id."""
    many_runs.send_seed(portal, room_for)
    api = Remote(portal)
    by_run = start_backfill(api, "by_run")
    by_conversation = start_backfill(api, "by_conversation", subject_kind="SUBJECT_KIND_CONVERSATION")
    eventually(lambda: all(api.read(each)["status"] == "done" for each in (by_run, by_conversation)), 600)
    question = {"metric_name": "good", "text": "Good?"}
    api.write("/review/rubrics", {"rubric_id": "one", "name": "One", "questions": [question]})
    wanted = {"name": "Queue", "rubric": {"rubric_id": "one", "version": 1}, "fill": {"count": QUEUE_ITEMS}}
    queue_id: str = api.write("/review/queues", wanted)["queue_id"]
    rule = {"rule_id": str(uuid4()), "evaluator": add_evaluator(api, "sampled", "ticket")}
    api.write("/evaluation/sampling-rules", rule | {"sampling_rate": 0.02, "per_tick_limit": 5000}, "PUT")
    person = VIEWER, "--project", "support", "--role", "viewer"
    portal.json("admin", "create-user", *person, REPLAYPROOF_PASSWORD=PASSWORD)
    return queue_id


def pages(portal: Portal) -> dict[str, str]:
    run_id = portal.get("/runs", q="copy1", limit=1)["runs"][0]["run_id"]
    return {
        "Run list": "runs/",
        "Conversation list": "conversations/",
        "Proof page": f"runs/{run_id}/",
        "Search, a word in one run": f"runs/?q={run_id}",
        "Search, a word in most runs": "runs/?q=password",
        "Overview": "",
        "Result list": "results/",
        "Result list, one evaluator's failures": "results/?evaluator_id=by_run&version=1&score=failed",
        "Evaluator page": "evaluators/by_run/",
        "One run's results": f"results/?subject_ref={run_id}",
    }


def time_ingest(portal: Portal) -> float:
    """Seconds for each 1,000 spans. They can be read once they are acknowledged."""
    bodies = list(_bodies(next(_seeds), RUNS_AN_INGEST))
    with _sender(portal) as client:
        started = time.perf_counter()
        for body, _ in bodies:
            client.post("/v1/traces", content=body).raise_for_status()
        taken = time.perf_counter() - started
    eventually(lambda: not portal.get("/runs", q="password", limit=1)["unindexed_runs"], 600)
    return 1000 * taken / sum(spans for _, spans in bodies)


def _bodies(seed: int, runs: int) -> Iterator[tuple[bytes, int]]:
    for batch in otlp_load.make_batches(otlp_load.make_spans(seed, runs, int(time.time())), 512, "helpdesk"):
        yield batch.SerializeToString(), otlp_load.span_count(batch)


def _sender(portal: Portal) -> httpx.Client:
    headers = {"X-API-Key": portal.key, "Content-Type": otlp_load.PROTOBUF}
    return httpx.Client(base_url=portal.url, headers=headers, **DIRECT)


def measure(portal: Portal, runs: int, queue_id: str, repeat: int) -> dict[str, float]:
    """Grows the database to that many runs, and returns the median seconds of each piece of work."""
    portal.stop()
    many_runs.multiply(portal, runs)
    many_runs.inside(portal, INSIDE, "catch-up")
    portal.start()
    viewer, reviewer = Reviewer(portal, VIEWER, queue_id), Reviewer(portal, REVIEWER, queue_id)
    times, paths = defaultdict(list), pages(portal)
    for _ in range(repeat + 1):
        for name, path in paths.items():
            times[name].append(viewer.open(path))
        times["Overview, for a blind reviewer"].append(reviewer.open(""))
        times["Label and next review item"].append(reviewer.label())
    assert not (failures := viewer.failures + reviewer.failures), failures
    times[INGEST] = [time_ingest(portal) for _ in range(6)]
    portal.stop()
    many_runs.inside(portal, INSIDE, "catch-up")
    times["Sampler tick"] = json.loads(many_runs.inside(portal, INSIDE, "ticks", "8", str(next(_seeds))))
    # The first of each warms the caches.
    return {name: statistics.median(each[1:]) for name, each in times.items()}


def send_until(portal: Portal, stop: threading.Event) -> tuple[int, dict[int, int]]:
    """The spans acknowledged, and how often each other status came. Reuses one batch, to spare the CPU."""
    end, seed = int(time.time()), next(_seeds)
    batch = next(otlp_load.make_batches(otlp_load.make_spans(seed, 64, end), 10**6, "helpdesk"))
    spans = batch.resource_spans[0].scope_spans[0].spans
    sessions = [
        (pair.value, pair.value.string_value)
        for s in spans
        for pair in s.attributes
        if pair.key == "session.id"
    ]
    sent, refused = 0, defaultdict[int, int](int)
    with _sender(portal) as client:
        for number in count():
            if stop.is_set():
                break
            for span in spans:
                span.trace_id = number.to_bytes(4) + span.trace_id[4:]
            for value, session in sessions:
                value.string_value = f"{session}-{number}"
            answer = client.post("/v1/traces", content=batch.SerializeToString())
            if answer.is_success:
                sent += len(spans)
            else:
                refused[answer.status_code] += 1
    return sent, refused


def under_load(portal: Portal, queue_id: str, seconds: int) -> None:
    portal.start()
    api, reviewer, paths = Remote(portal), Reviewer(portal, REVIEWER, queue_id), pages(portal)
    progress, stop, times = start_backfill(api, "flat_out"), threading.Event(), defaultdict(list)
    with ThreadPoolExecutor() as threads:
        senders = [threads.submit(send_until, portal, stop) for _ in range(2)]
        started, before = time.monotonic(), api.read(progress)["scored"]
        try:
            # Only while the backfill runs too.
            while time.monotonic() - started < seconds and api.read(progress)["status"] == "running":
                for name in ("Run list", "Proof page", "Overview"):
                    times["Label and next review item"].append(reviewer.label())
                    times[name].append(reviewer.open(paths[name]))
        finally:
            stop.set()
    taken, scored = time.monotonic() - started, api.read(progress)["scored"] - before
    spans = sum(sender.result()[0] for sender in senders)
    load = f"ingest ({spans / taken:,.0f} spans/s) and a backfill ({scored / taken:,.0f} runs/s)"
    print(f"\nFor {taken:.0f} s beside {load}:")
    print(f"{'':40}{'requests':>9}{'median':>9}{'p95':>9}{'worst':>9}")
    for name, each in times.items():
        figures = statistics.median(each), sorted(each)[int(0.95 * len(each))], max(each)
        print(f"{name:40}{len(each):9}" + "".join(f"{1000 * figure:6.0f} ms" for figure in figures))
    failures = dict(reviewer.failures)
    for number, sender in enumerate(senders, 1):
        failures |= {f"{status} to sender {number}": often for status, often in sender.result()[1].items()}
    locked = portal.log.count("database is locked")
    print(
        f"Answers other than 2xx: {failures or 'none'}. 'database is locked' in the server's log: {locked}."
    )
    print(f"No failure reached anyone: {_verdict(bool(times) and not failures and not locked)}", flush=True)


def compare(sizes: list[int], few: dict[str, float], many: dict[str, float]) -> None:
    print(f"{'Median at so many runs':40}{sizes[0]:11,}{sizes[1]:11,}  ratio")
    for name, before in few.items():
        ratio = many[name] / before
        both = f"{1000 * before:8.1f} ms{1000 * many[name]:8.1f} ms"
        print(f"{name:40}{both}{ratio:7.2f}  {_verdict(ratio <= MOST_SLOWDOWN)}")
    print(f"Ingest: {1000 / few[INGEST]:,.0f} spans/s, then {1000 / many[INGEST]:,.0f}.", flush=True)


def _verdict(held: bool) -> str:
    return "met" if held else "MISSED"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--database", choices=["sqlite", "postgresql"], help="default: each installed one")
    parser.add_argument("--runs", type=int, nargs=2, default=[25_000, 250_000], help="default 25000 250000")
    parser.add_argument("--repeat", type=int, default=15, help="requests for each page; default 15")
    parser.add_argument("--seconds", type=int, default=30, help="under load, at most; default 30")
    options = parser.parse_args()
    for database in [options.database] if options.database else installed_databases():
        print(f"\n{database}, {os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}", flush=True)
        with new_server(database) as portal:
            # So that the limit on requests is not what is measured.
            portal.env["REPLAYPROOF_REQUESTS_PER_MINUTE"] = "86400"
            queue_id = prepare(portal, options.runs[1])
            few, many = (measure(portal, runs, queue_id, options.repeat) for runs in options.runs)
            compare(options.runs, few, many)
            under_load(portal, queue_id, options.seconds)


if __name__ == "__main__":
    main()
