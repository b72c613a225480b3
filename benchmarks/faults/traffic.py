"""Light, steady load: spans, a signed-in person's labels and pages, an MCP client, rules and backfills."""

import threading
import time
from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

from benchmarks.faults.client import Client
from benchmarks.faults.definitions import PRICE, exact, free_evaluator, paid_evaluator, sampling_rule
from benchmarks.faults.judge import question_about
from benchmarks.faults.records import Records
from tests.portal.traces.spans import START, run_id, turn

MCP_HEADERS = {"Accept": "application/json, text/event-stream"}
LIST_RUNS = {
    "jsonrpc": "2.0",
    "id": 1,
    "method": "tools/call",
    "params": {"name": "list_runs", "arguments": {"limit": 1}},
}
# Only runs with this word are for the sampled judge.
JUDGED_WORD = "umbrella"


def allow_judging(client: Client) -> None:
    client.write("PUT", "evaluation/content-policy", {"judge_transfer": {"allow": ["messages"]}})
    client.write("PUT", "evaluation/model-prices", PRICE)
    client.write("PUT", "evaluation/budget", {"daily_count_limit": 100_000, "spend_limit_usd": "1000"})


def new_run(trace: int, word: str = "") -> list[Any]:
    now = int((time.time() - START.timestamp()) * 1000)
    return list(turn(trace, f"{question_about(run_id(trace))} {word}", at=now))


class Traffic:
    def __init__(self, urls: Sequence[str], key: str, records: Records) -> None:
        self.records = records
        self.exporter, self.script, self.agent = (Client(urls, records, key) for _ in range(3))
        self.person = Client(urls, records)
        self.traces, self.labels = count(1), count(1)
        self.whole_runs: list[str] = []
        self.backfilled_runs = 0
        self.failures: list[str] = []
        self.stopping = threading.Event()
        self.threads: list[threading.Thread] = []

    def start(self) -> None:
        allow_judging(self.script)
        free, paid = (
            map(free_evaluator, ["sampled", "backfilled"]),
            map(paid_evaluator, ["sampling", "backfilling"]),
        )
        for evaluator in *free, *paid:
            self.script.write("POST", "evaluation/evaluators", evaluator)
        # Two rules want the same judge's verdict on the same runs, and race for it.
        rivals = [sampling_rule("sampling", q=JUDGED_WORD) for _ in range(2)]
        for rule in sampling_rule("sampled"), *rivals:
            self.script.write("PUT", "evaluation/sampling-rules", rule)
        self.person.sign_in()
        for step, seconds in (self._export, 0.7), (self._label, 0.8), (self._backfill, 1.5), (self._ask, 2):
            self.threads.append(threading.Thread(target=self._repeat, args=(step, seconds), daemon=True))
            self.threads[-1].start()

    def stop(self) -> None:
        self.stopping.set()
        for thread in self.threads:
            thread.join()

    def _repeat(self, step: Callable[[], None], seconds: float) -> None:
        while not self.stopping.wait(seconds):
            try:
                step()
            except Exception as error:
                self.failures.append(f"{step.__name__}: {error!r}")

    def _export(self) -> None:
        """One run arrives whole, and one in two requests."""
        whole, split = next(self.traces), next(self.traces)
        word = JUDGED_WORD if whole % 4 == 1 else ""
        root, late = new_run(split)
        self.exporter.export([*new_run(whole, word), root])
        self.exporter.export([late])
        self.records.sampled |= {("sampled", run_id(whole)), ("sampled", run_id(split))}
        if word:
            self.records.sampled.add(("sampling", run_id(whole)))
        self.whole_runs += [run_id(whole), run_id(split)]

    def _label(self) -> None:
        if not self.whole_runs:
            return
        run, number = self.whole_runs[-1], next(self.labels)
        label = {"subject_ref": run, "metric_name": "helped", "label": "pass", "comment": f"label {number}"}
        receipt = self.person.write("POST", "evaluation/annotations", label)
        self.records.labels.append((run, label["comment"]))
        if number % 3 == 0:
            self.person.send("GET", "/" + receipt["proof_url"].split("/", 3)[3])

    def _backfill(self) -> None:
        """Each run once: a person who backfills a run again asks for another call if the first was lost."""
        runs = self.whole_runs[self.backfilled_runs :][:50]
        self.backfilled_runs += len(runs)
        for name, chosen in [("backfilled", runs), ("backfilling", runs[:1])] if runs else []:
            wanted = {"evaluator": exact(name), "filter": {"run_ids": chosen}}
            self.records.backfills.append(
                self.script.write("POST", "evaluation/backfills", wanted)["backfill_id"]
            )
            self.records.backfilled |= {(name, run) for run in chosen}

    def _ask(self) -> None:
        self.agent.once("GET", "/healthz")
        answer = self.agent.send("POST", "/mcp", json=LIST_RUNS, headers=MCP_HEADERS)
        # A tool's failure comes inside a 200.
        if answer.json()["result"].get("isError") and "unavailable" not in answer.text:
            raise RuntimeError(answer.text[:300])
