"""Real senders against a real server."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import httpx
import pytest
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from portal.traces.otlp import MAX_BODY_BYTES
from tests.portal.traces.spans import request, run_id, turn
from tests.support.needs import need
from tests.support.portal import DIRECT

NODE = Path(__file__).with_name("node")


def check_exported(portal, trace_id):
    run = portal.get(f"/runs/{trace_id}")
    assert (run["span_count"], run["input"], run["output"]) == (2, "密码 reset?", "Done.")
    assert [(call["name"], call["arguments"]) for call in run["tool_calls"]] == [("reset", {"user": 7})]


def post_chunks(portal, chunks, route="/v1/traces", content_type="application/x-protobuf"):
    headers = {"X-API-Key": portal.key, "Content-Type": content_type}
    answer = httpx.post(portal.url + route, content=iter(chunks), headers=headers, **DIRECT)
    assert answer.request.headers["Transfer-Encoding"] == "chunked"
    return answer


@pytest.mark.parametrize("compression", [Compression.NoCompression, Compression.Gzip])
def test_the_python_exporter(served, compression, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    exporter = OTLPSpanExporter(
        f"{served.url}/v1/traces", headers={"X-API-Key": served.key}, compression=compression, timeout=60
    )
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(exporter))
    tracer = provider.get_tracer("test")
    asked = {"openinference.span.kind": "AGENT", "input.value": "密码 reset?", "output.value": "Done."}
    call = {"openinference.span.kind": "TOOL", "tool.name": "reset", "input.value": '{"user": 7}'}
    with tracer.start_as_current_span("agent", attributes=asked) as agent:
        tracer.start_span("reset", attributes=call).end()
    provider.shutdown()
    check_exported(served, f"{agent.get_span_context().trace_id:032x}")


@pytest.mark.parametrize("compression", ["none", "gzip"])
@pytest.mark.parametrize("exporter", ["http", "proto"], ids=["json", "protobuf"])
def test_the_node_exporters(served, exporter, compression):
    node = need(shutil.which("node"), "Node.js")
    need((NODE / "node_modules").is_dir(), "Node's exporter (npm ci --prefix tests/processes/node)")
    env = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")} | {
        "OTEL_EXPORTER_OTLP_ENDPOINT": served.url,
        "OTEL_EXPORTER_OTLP_HEADERS": f"X-API-Key={served.key}",
        "OTEL_EXPORTER_OTLP_COMPRESSION": compression,
    }
    printed = subprocess.check_output([node, NODE / "export.js", exporter], env=env, text=True)
    check_exported(served, printed.strip())


def test_a_chunked_body_is_read_whole(served):
    body = request(*turn(1, "x" * 3_000_000)).SerializeToString()
    answer = post_chunks(served, [body[start : start + 70_000] for start in range(0, len(body), 70_000)])
    assert answer.status_code == 200
    assert served.get(f"/runs/{run_id(1)}")["span_count"] == 2


def test_a_chunked_body_over_the_cap_stores_nothing(served):
    before = served.get("/run-counts")
    valid = request(*turn(2, "x" * 2**19)).SerializeToString()
    answer = post_chunks(served, [valid] * (MAX_BODY_BYTES // len(valid) + 2))
    assert answer.status_code == 413
    assert b"too_large" in answer.content
    assert served.get("/run-counts") == before


def test_the_api_reads_chunked_bodies_under_its_own_cap(served):
    route, body = "/api/v1/evaluation/starter-evaluators", json.dumps({"backfil": True}).encode()
    assert "backfil" in post_chunks(served, [body], route, "application/json").json()["error"]["message"]
    assert post_chunks(served, [b" " * 2**20] * 3, route, "application/json").status_code == 413


def test_acknowledged_spans_survive_a_kill(portal):
    portal.add_project().start()
    for trace in range(1, 21):
        assert post_chunks(portal, [request(*turn(trace)).SerializeToString()]).status_code == 200
    portal.process.kill()
    portal.process.wait()
    assert portal.start().get("/run-counts") == {"runs": 20, "spans": 40}
