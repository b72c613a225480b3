"""Traces recorded by other people's frameworks. They are not ours to ship, so these tests need a copy."""

import gzip
import json
from collections import Counter

import pytest

from portal.traces.build import build_run
from portal.traces.containers.transcripts import transcript_request
from portal.traces.fragments import read_spans
from tests.portal.traces.expectations import ROOT, check_storable
from tests.support.trace_files import inspect_files

SHARED = ROOT.parent / "shared" / "data"
SAMPLES = SHARED / "traces"
EXPECTED = json.loads((SAMPLES / "expected.json").read_bytes())["files"] if SAMPLES.is_dir() else {}
ABOUT_THE_FILE = {"container", "dialect", "producer", "bytes", "sha256", "notes", "model_spans"}

pytestmark = pytest.mark.skipif(not SAMPLES.is_dir(), reason="the outside trace samples are not here")


def total(numbers):
    known = [number for number in numbers if number is not None]
    return sum(known) if known else None


@pytest.mark.parametrize("name", EXPECTED)
def test_sample_gives_its_expected_values(name):
    expected = {key: value for key, value in EXPECTED[name].items() if key not in ABOUT_THE_FILE}
    expected["trace_ids"] = sorted(expected["trace_ids"])
    # A Run has one set of words for who gave a score, and Langfuse's EVAL is a model.
    if "scores" in expected:
        expected["scores"] = [s | {"source": s["source"].replace("EVAL", "LLM")} for s in expected["scores"]]
    # Null also stands for "ambiguous".
    if expected["first_user_message"] is None and expected["traces"] > 1:
        del expected["first_user_message"]
    inspection = inspect_files([SAMPLES / name])
    runs = inspection.runs
    calls = [call for run in runs for call in run.tool_calls]
    scores = [{"name": f.name, "value": f.score, "source": f.source} for run in runs for f in run.feedback]
    found = {
        "traces": len(runs),
        "trace_ids": sorted(run.run_id for run in runs),
        "spans": sum(run.span_count for run in runs),
        "model_calls": sum(run.model_calls for run in runs),
        "tool_calls_total": len(calls),
        "tool_calls": Counter(call.name for call in calls),
        "input_tokens": total(run.input_tokens for run in runs),
        "output_tokens": total(run.output_tokens for run in runs),
        "error_spans": sum(run.error_steps for run in runs),
        "orphan_spans": sum(run.orphan_spans for run in runs),
        "session_ids": sorted({run.session_id for run in runs if run.session_id}),
        "first_user_message": runs[0].input,
        "conversations": len(set(inspection.conversations.values())),
        "scores": sorted(scores, key=lambda score: score["name"]),
    }
    assert {key: found[key] for key in expected} == expected
    assert all(isinstance(call.arguments, dict) for call in calls)
    for run in runs:
        check_storable(run)


def test_tau_bench_calls_get_their_own_results_although_ids_repeat():
    folder = SHARED / "tau-bench"
    [(name, expected)] = json.loads((folder / "expected.json").read_bytes()).items()
    names, run_ids = Counter(), set()
    for record in json.loads(gzip.decompress((folder / name).read_bytes())):
        request = transcript_request(record, "traj")
        run_ids.add(request.resource_spans[0].scope_spans[0].spans[0].trace_id)
        run = build_run("run", read_spans(request.SerializeToString()))
        names.update(run.tool_names)
        # Here each result follows its call and names its tool.
        results = [message for message in record["traj"] if message["role"] == "tool"]
        for call, message in zip(run.tool_calls, results, strict=True):
            recorded = message["content"] if isinstance(call.result, str) else json.loads(message["content"])
            assert (call.name, call.result) == (message["name"], recorded)
    assert (len(run_ids), names) == (expected["runs"], expected["tool_calls"])
