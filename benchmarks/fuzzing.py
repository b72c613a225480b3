"""Fuzzes the trace readers with atheris, which you install first. Exits 1 on a finding.

A reader may raise only UnreadableTraces, and what it makes must fit PostgreSQL and strict JSON.
"""

import argparse
import gzip
import io
import json
import math
import multiprocessing
import os
import re
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import fields, is_dataclass
from pathlib import Path
from random import Random
from typing import Any

import atheris
import django
from google.protobuf.json_format import MessageToJson
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from pydantic_core import to_jsonable_python

from benchmarks.trace_mutations import Mutator

with atheris.instrument_imports(include=["portal"]):
    # The search module needs Django, and the tests' settings touch no data folder.
    os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
    django.setup()
    from portal.runs.search import run_terms
    from portal.traces.build import build_run
    from portal.traces.files import TraceSource
    from portal.traces.fragments import read_spans, split_by_trace
    from portal.traces.limits import UnreadableTraces
    from portal.traces.model_exchanges import model_exchanges, tool_definitions
    from portal.traces.otlp import decode_json, decode_protobuf
    from portal.traces.run import RunSummary
    from portal.traces.span import Span
    from portal.traces.spool import gather, gather_sources
    from portal.traces.summary import summarise

OUR_SEEDS = Path(__file__).parents[1] / "tests" / "data"
LONGEST_INPUT = 2**16
RUNS_A_SEED_FILE = 2
SPANS_A_SEED = 4
UNSTORABLE_TEXT = re.compile("[\0\ud800-\udfff]")
# The columns of a run's row that hold a whole number, and their bits.
COLUMN_BITS = {
    "input_tokens": 63,
    "output_tokens": 63,
    "span_count": 31,
    "model_calls": 31,
    "error_steps": 31,
}


def check_storable(value: Any) -> None:
    if isinstance(value, str):
        assert not UNSTORABLE_TEXT.search(value), "NUL or a lone surrogate"
    elif isinstance(value, float):
        assert math.isfinite(value), "NaN or an infinity"
    elif isinstance(value, dict):
        check_storable([*value, *value.values()])
    elif isinstance(value, list):
        for item in value:
            check_storable(item)
    elif is_dataclass(value):
        check_storable([getattr(value, field.name) for field in fields(value)])


def check_run(run_id: str, spans: list[Span]) -> None:
    summary, run = summarise(run_id, spans), build_run(run_id, spans)
    check_storable([run, run_terms(run), tool_definitions(spans), model_exchanges(spans)])
    for column, bits in COLUMN_BITS.items():
        assert 0 <= (getattr(summary, column) or 0) < 2**bits, "a number too large for its column"
    assert all(getattr(run, each.name) == getattr(summary, each.name) for each in fields(RunSummary))
    json.dumps(to_jsonable_python(run), allow_nan=False, ensure_ascii=False).encode()


def check_request(request: ExportTraceServiceRequest) -> None:
    for run_id, fragment in split_by_trace(request).fragments.items():
        check_run(run_id, read_spans(fragment.to_bytes()))


def check_file(data: bytes) -> None:
    with gather_sources(
        [TraceSource("input", lambda: nullcontext(io.BytesIO(data)))], "messages"
    ) as gathered:
        check_storable([gathered.warnings, gathered.conversations])
        for run_id in gathered.run_ids:
            check_run(run_id, gathered.spans(run_id))


TARGETS: dict[str, Callable[[bytes], None]] = {
    "file": check_file,
    "json": lambda data: check_request(decode_json(data)),
    "protobuf": lambda data: check_request(decode_protobuf(data)),
    "spans": lambda data: check_request(decode_protobuf(data)),
}


def check(target: str, data: bytes) -> None:
    try:
        TARGETS[target](data)
    except UnreadableTraces as error:
        check_storable(error.message)


def seeds(target: str, folders: list[Path]) -> Iterator[bytes]:
    for path in (path for folder in folders for path in sorted(folder.rglob("*")) if path.is_file()):
        with suppress(UnreadableTraces), gather([path]) as gathered:
            if target == "file":
                yield from _file_seeds(path)
                continue
            for run_id in gathered.run_ids[:RUNS_A_SEED_FILE]:
                whole = ExportTraceServiceRequest.FromString(b"".join(gathered._fragments(run_id)))
                spans = [
                    span
                    for each in whole.resource_spans
                    for scope in each.scope_spans
                    for span in scope.spans
                ]
                for start in range(0, min(len(spans), 4 * SPANS_A_SEED), SPANS_A_SEED):
                    scope = {"spans": spans[start : start + SPANS_A_SEED]}
                    part = ExportTraceServiceRequest(resource_spans=[{"scope_spans": [scope]}])
                    yield (
                        MessageToJson(part, indent=None).encode()
                        if target == "json"
                        else part.SerializeToString()
                    )


def _file_seeds(path: Path) -> Iterator[bytes]:
    data = path.read_bytes()
    yield data[: LONGEST_INPUT // 8]
    text = gzip.decompress(data) if path.suffix == ".gz" else data
    with suppress(ValueError):
        first, _ = json.JSONDecoder().raw_decode(text.decode().lstrip())
        yield json.dumps(_shortened(first)).encode()


def _shortened(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _shortened(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_shortened(item) for item in value[:4]]
    return value[:600] if isinstance(value, str) else value


def mutation_for(target: str) -> Callable[[bytes, int, int], bytes]:
    mutator = Mutator()

    def mutate(data: bytes, longest: int, seed: int) -> bytes:
        random = Random(seed)
        with suppress(ValueError, IndexError, RecursionError, DecodeError):
            if target == "spans":
                request = ExportTraceServiceRequest.FromString(data)
                mutator.spans(request, random)
                return request.SerializeToString()[:longest]
            if target != "protobuf" and random.random() < 0.7:
                return json.dumps(mutator.json(json.loads(data), random)).encode()[:longest]
        return bytes(atheris.Mutate(data, longest))

    return mutate


def fuzz(target: str, seconds: int, folders: list[Path], work: Path) -> None:
    """Never returns. Keeps the shortest input for each place that fails, and goes on."""
    corpus, findings = work / target, work / "findings"
    corpus.mkdir(exist_ok=True)
    for number, seed in enumerate(seeds(target, folders)):
        if len(seed) <= LONGEST_INPUT:
            (corpus / f"seed-{number}").write_bytes(seed)

    def run_one(data: bytes) -> None:
        try:
            check(target, data)
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            place = next((frame for frame in reversed(frames) if "/portal/" in frame.filename), frames[-1])
            kept = findings / f"{target}-{type(error).__name__}-{Path(place.filename).stem}-{place.lineno}"
            if not kept.exists() or len(data) < kept.stat().st_size:
                kept.write_bytes(data)

    log = os.open(work / f"{target}.log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    os.dup2(log, sys.stderr.fileno())
    limits = [f"-max_total_time={seconds}", f"-max_len={LONGEST_INPUT}", "-timeout=60", "-rss_limit_mb=2048"]
    reports = [f"-artifact_prefix={findings}/{target}-", "-print_final_stats=1", "-report_slow_units=60"]
    atheris.Setup([sys.argv[0], str(corpus), *limits, *reports], run_one, custom_mutator=mutation_for(target))
    atheris.Fuzz()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", choices=TARGETS, action="append", help="default: each in turn")
    parser.add_argument("--seconds", type=int, default=60, help="for each target; default 60")
    parser.add_argument(
        "--seeds", type=Path, action="append", default=[], help="a folder of more trace files"
    )
    parser.add_argument("--work", type=Path, help="keeps the corpus and findings; default: a new folder")
    parser.add_argument("--replay", type=Path, help="run one finding, and show its traceback")
    options = parser.parse_args()
    if options.replay:
        return check(options.replay.name.partition("-")[0], options.replay.read_bytes())
    work = options.work or Path(tempfile.mkdtemp(prefix="fuzzing-"))
    (work / "findings").mkdir(parents=True, exist_ok=True)
    for target in options.target or TARGETS:
        # libFuzzer ends the process that it runs in.
        arguments = (target, options.seconds, [OUR_SEEDS, *options.seeds], work)
        process = multiprocessing.get_context("fork").Process(target=fuzz, args=arguments)
        process.start()
        process.join()
        log = work / f"{target}.log"
        done = re.search(r"#(\d+)\s+DONE\s+cov: (\d+)", log.read_text(errors="replace"))
        if not done:
            sys.exit(f"{target}: stopped early. See {log}.")
        print(f"{target}: {int(done[1]):,} executions, {int(done[2]):,} edges covered", flush=True)
    found = sorted((work / "findings").iterdir())
    print("\n".join(f"Finding: {path}" for path in found) or "No finding.")
    sys.exit(bool(found))


if __name__ == "__main__":
    main()
