"""Gives costly traces to a new portal and to `replayproof traces inspect`. Linux only.

Exits 1 if a step passes its cap on CPU time or memory, or ends otherwise than it should.
"""

import argparse
import gzip
import json
import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import httpx
import psutil
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from benchmarks import bad_traces as bad
from benchmarks.servers import new_server
from tests.support.portal import PASSWORD, Portal
from tests.support.remote import Remote

CPU_SECONDS = 15
MEMORY_MIB = 1024
# Where a step that passed its cap is stopped, so that it cannot take the machine.
HARD_MEMORY = 3 * MEMORY_MIB * 2**20
HARD_SECONDS = 120
PROTOBUF, JSON = "application/x-protobuf", "application/json"
RULE = {
    "steps": [{"tool": "find", "arguments": {"order": 0}}],
    "require_before": [{"first": {"tool": "find"}, "then": {"tool": "refund"}}],
    "max_repeats": 2,
    "grounded_arguments": True,
}


@dataclass
class Case:
    name: str
    body: Callable[[], bytes]
    # What each way in must answer. None leaves that way out.
    receiver: str | None
    inspect: str | None
    form: str | None = None
    content_type: str = PROTOBUF
    repeats: int = 1
    late_spans: int = 0


LARGE, DEEP, STORED, READ = "too_large", "too_deep", "stored", "read"
CASES = [
    Case("gzip bomb of 4 GiB", bad.spaces, LARGE, LARGE, LARGE, JSON, repeats=4096),
    Case("22 million empty records", bad.empty_records, LARGE, "not_traces", "not_traces", JSON),
    Case("22 million broken lines", bad.broken_lines, None, "not_traces"),
    Case("800 unclosed arrays", bad.unclosed_arrays, None, LARGE),
    Case("deep JSON", bad.deep_json, DEEP, DEEP, DEEP, JSON),
    Case("deep protobuf value", bad.deep_value, "undecodable", "undecodable"),
    Case("deep JSON in an attribute", bad.deep_json_in_attribute, STORED, READ),
    Case("3 million values in an attribute", bad.wide_json_in_attribute, STORED, READ),
    Case("22 million objects in attributes", bad.wide_json_in_many_attributes, LARGE, LARGE),
    Case("JSON encoded 1,000 times", bad.json_encoded_over_and_over, STORED, READ),
    Case("chain of 20,000 parents", bad.parent_chain, STORED, READ),
    Case("cycle of 10,000 parents", bad.parent_cycle, STORED, READ, STORED),
    Case("50,000 spans, the last one late", bad.nearly_full_run, STORED, READ, late_spans=1),
    Case("250,000 spans in one trace", bad.overfull_run, LARGE, LARGE),
    Case("33 million empty spans", bad.empty_spans, LARGE, LARGE, LARGE),
    Case("22 million empty JSON spans", bad.empty_json_spans, LARGE, LARGE, LARGE, JSON),
    Case("2 million tiny traces", bad.tiny_traces, LARGE, LARGE),
    Case("150,000 tiny traces", partial(bad.tiny_traces, 150_000), LARGE, None, LARGE),
    Case("33 million empty events", bad.empty_events, LARGE, LARGE),
    Case("33 million empty attributes", bad.empty_attributes, LARGE, None),
    Case("300,000 attributes", partial(bad.attributes, 300_000), STORED, READ),
    Case("8 MiB resource of 20,000 traces", bad.shared_resource, LARGE, LARGE, LARGE),
    Case("8 MiB Jaeger process", bad.shared_jaeger_process, None, LARGE),
    Case("80,000 earlier messages", bad.long_history, STORED, READ),
    Case("long texts met often", bad.long_texts_met_often, STORED, READ),
    Case("200,000 combining marks", bad.combining_marks, STORED, READ),
    Case("a run grown by 300 requests", partial(bad.late_span, 1), STORED, None, late_spans=300),
    Case("50,000 tiny traces", partial(bad.tiny_traces, 50_000), STORED, None),
]


@dataclass
class Cost:
    outcome: str
    seconds: float
    mebibytes: float


class Server:
    """A portal, its ways in, and what its processes use. A database server is not counted."""

    def __init__(self, portal: Portal) -> None:
        self.portal, self.remote = portal, Remote(portal)
        self.client = httpx.Client(base_url=portal.url, trust_env=False, timeout=HARD_SECONDS)
        self.client.get("/accounts/login/")
        person = {"login": "support@example.com", "password": PASSWORD}
        self.client.post("/accounts/login/", data=person, headers=self._csrf())
        self.runs = self.client.get("/", follow_redirects=True).url.path.rstrip("/") + "/runs/"
        rule = {"evaluator_id": "path", "kind": "EVALUATOR_KIND_TRAJECTORY", "config_json": json.dumps(RULE)}
        self.remote.write("/evaluation/evaluators", rule)
        for pid, _ in self._processes():
            resource.prlimit(pid, resource.RLIMIT_DATA, (HARD_MEMORY, HARD_MEMORY))

    def measure(self, step: Callable[[], str]) -> Cost:
        before = dict(self._processes())
        for pid in before:
            # Starts the kernel's record of the peak afresh.
            Path(f"/proc/{pid}/clear_refs").write_text("5")
        try:
            outcome = step()
        except httpx.HTTPError as error:
            outcome = type(error).__name__
        after = dict(self._processes())
        seconds = sum(used - before.get(pid, 0) for pid, used in after.items())
        return Cost(outcome, seconds, max(map(_peak_mebibytes, after)))

    def send(self, packed: bytes, content_type: str = PROTOBUF) -> str:
        headers = {"X-API-Key": self.portal.key, "Content-Type": content_type, "Content-Encoding": "gzip"}
        answer = self.client.post("/v1/traces", content=packed, headers=headers)
        if answer.status_code != 200:
            return _refusal(answer)
        left_out = ExportTraceServiceResponse.FromString(answer.content).partial_success.rejected_spans
        return f"{left_out} left out" if left_out else STORED

    def upload(self, packed: bytes) -> str:
        answer = self.client.post(f"{self.runs[:-5]}upload/", files={"traces": packed}, headers=self._csrf())
        return STORED if answer.status_code == 303 else _refusal(answer)

    def index(self) -> str:
        deadline = time.monotonic() + HARD_SECONDS
        while self.remote.read("/runs", q="absent", limit=1)["unindexed_runs"]:
            if time.monotonic() > deadline:
                return "unfinished"
            time.sleep(0.5)
        return "done"

    def fetch(self, path: str) -> str:
        with self.client.stream("GET", path) as answer:
            for _ in answer.iter_raw():
                pass
        return "done" if answer.status_code == 200 else f"HTTP {answer.status_code}"

    def score(self, run_id: str) -> str:
        asked = {"evaluator": {"evaluator_id": "path", "version": 1}, "subject_ref": run_id}
        try:
            self.remote.write("/evaluation/evaluate", asked)
        except httpx.HTTPStatusError as error:
            # A run that lacks what the rule needs has been read all the same.
            if error.response.status_code != 422:
                raise
        return "done"

    def _csrf(self) -> dict[str, str]:
        return {"X-CSRFToken": self.client.cookies["csrftoken"]}

    def _processes(self) -> Iterator[tuple[int, float]]:
        """The server and its descendants, each with its CPU seconds."""
        server = psutil.Process(self.portal.process.pid)
        for process in (server, *server.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                if process.status() != psutil.STATUS_ZOMBIE:
                    yield process.pid, sum(process.cpu_times()[:2])


def _peak_mebibytes(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def _refusal(answer: httpx.Response) -> str:
    codes = (code for code in (LARGE, DEEP, "undecodable", "not_traces") if code.encode() in answer.content)
    return next(codes, f"HTTP {answer.status_code}")


def inspect(portal: Portal, path: Path) -> Cost:
    with tempfile.TemporaryFile() as output:
        command = [portal.command, "traces", "inspect", str(path), "--json"]
        process = subprocess.Popen(command, env=portal.env, stdout=output, stderr=subprocess.DEVNULL)
        resource.prlimit(process.pid, resource.RLIMIT_DATA, (HARD_MEMORY, HARD_MEMORY))
        resource.prlimit(process.pid, resource.RLIMIT_CPU, (2 * CPU_SECONDS, 2 * CPU_SECONDS))
        _, status, used = os.wait4(process.pid, 0)
        code = process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        outcome = json.load(output)["error"]["code"] if code == 2 else f"exit {code}" if code else READ
    return Cost(outcome, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)


def write(case: Case, run_id: str, path: Path) -> None:
    path.write_bytes(_packed(case.body(), run_id) * case.repeats)


def _packed(body: bytes, run_id: str) -> bytes:
    return gzip.compress(body.replace(b"\x0a\x10" + (1).to_bytes(16), b"\x0a\x10" + bytes.fromhex(run_id)), 1)


def steps(server: Server, case: Case, run_id: str) -> Iterator[tuple[str, str, Cost]]:
    """Each step's name, the outcome that it should have, and what it had and cost."""
    path = server.portal.folder / "input"
    # In a process of its own, because a command's peak memory starts from its parent's.
    writer = multiprocessing.get_context("fork").Process(target=write, args=(case, run_id, path))
    writer.start()
    writer.join()
    packed = path.read_bytes()
    if case.inspect:
        yield "inspect", case.inspect, inspect(server.portal, path)
    if case.receiver:
        yield "OTLP", case.receiver, server.measure(partial(server.send, packed, case.content_type))
    if case.receiver == STORED:
        yield "index", "done", server.measure(server.index)
        if case.late_spans:
            numbers = range(bad.RUN_LIMIT - case.late_spans, bad.RUN_LIMIT)
            late = [_packed(bad.late_span(number), run_id) for number in numbers]
            yield "late spans", STORED, server.measure(lambda: ", ".join(set(map(server.send, late))))
            # So that the next step is not charged for it.
            yield "index", "done", server.measure(server.index)
        page = f"{server.runs}{run_id}/"
        reads = {"proof page": page, "steps page": f"{page}?view=steps", "run list": server.runs}
        for name, address in (reads | {"API run": f"/api/v1/runs/{run_id}"}).items():
            yield name, "done", server.measure(partial(server.fetch, address))
        yield "score", "done", server.measure(partial(server.score, run_id))
    if case.form:
        yield "upload form", case.form, server.measure(partial(server.upload, packed))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--database", choices=["sqlite", "postgresql"], default="sqlite")
    parser.add_argument("--only", action="append", help="the cases whose names hold this text")
    options = parser.parse_args()
    cases = [case for case in CASES if any(text in case.name for text in options.only or [""])]
    if not cases:
        parser.error("No case has such a name.")
    print(f"Caps for each step: {CPU_SECONDS} CPU-seconds, and {MEMORY_MIB} MiB in any one process.")
    taken = missed = 0
    with new_server(options.database) as portal:
        server = Server(portal)
        for number, case in enumerate(cases, 1):
            for step, wanted, cost in steps(server, case, f"ff{number:030x}"):
                over = cost.seconds > CPU_SECONDS or cost.mebibytes > MEMORY_MIB
                verdict = "OVER A CAP" if over else "" if cost.outcome == wanted else f"NOT {wanted}"
                taken, missed = taken + 1, missed + bool(verdict)
                figures = f"{cost.seconds:5.1f} s {cost.mebibytes:6,.0f} MiB"
                print(f"{case.name:34}{step:13}{cost.outcome:13}{figures}  {verdict}".rstrip(), flush=True)
    print(f"{taken} steps, {missed} missed.")
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
