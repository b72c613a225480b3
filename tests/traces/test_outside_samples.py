"""Traces recorded by other people's frameworks. They are not ours to ship, so these tests need a copy."""

import json
from collections import Counter

import pytest

from portal.traces.inspection import inspect_files
from tests.traces.expectations import ROOT

SAMPLES = ROOT.parent / "shared" / "data" / "traces"


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="the outside trace samples are not here")
@pytest.mark.parametrize(
    "name", ["langchain-rag.otlp.json", "arthur-chatbot.otlp.binpb", "otlp-spec-example.json"]
)
def test_sample_gives_its_expected_values(name):
    expected = json.loads((SAMPLES / "expected.json").read_bytes())["files"][name]
    [run] = inspect_files([SAMPLES / name]).runs
    found = {
        "trace_ids": [run.run_id],
        "spans": run.span_count,
        "model_calls": run.model_calls,
        "tool_calls": Counter(call.name for call in run.tool_calls),
        "input_tokens": run.input_tokens,
        "output_tokens": run.output_tokens,
        "error_spans": run.error_steps,
        "orphan_spans": run.orphan_spans,
        "session_ids": [run.session_id] if run.session_id else [],
        "first_user_message": run.input,
    }
    assert found == {key: expected[key] for key in found}
