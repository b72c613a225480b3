"""Input that is small to send and costly to read. `benchmarks/bad_input.py` sends it at full size."""

import gzip
import json
from dataclasses import replace

import pytest
from google.protobuf.message import DecodeError
from hypothesis import given, settings
from hypothesis import strategies as st

from portal.traces import files, limits, otlp, spool, values
from portal.traces.limits import UnreadableTraces
from tests.portal.traces.protobuf_bytes import attribute, field, request_of, span_of
from tests.portal.traces.spans import (
    agent,
    as_json,
    model,
    request,
    result,
    run_of,
    span,
    span_id,
    tool,
    turn,
)
from tests.portal.traces.test_otlp import refusal
from tests.support.trace_files import inspect_files

LINE = as_json(request(*turn(1))) + b"\n"


@pytest.fixture
def inspect(tmp_path):
    def inspect(content):
        (tmp_path / "export").write_bytes(content)
        return inspect_files([tmp_path / "export"])

    return inspect


def limit(monkeypatch, **most):
    for name in ("REQUEST", "DOCUMENT"):
        monkeypatch.setattr(limits, name, replace(getattr(limits, name), **most))


def as_protobuf(body):
    return otlp.decode_protobuf(body, limits.REQUEST)


MANY = {
    "spans": (3, lambda count: request(*(span(number + 1) for number in range(count)))),
    "traces": (3, lambda count: request(*(span(1, trace=number + 1) for number in range(count)))),
    "events": (3, lambda count: request(span(1, events=[("event", {})] * count))),
    "copied_bytes": (
        3500,
        lambda count: request(*(span(1, trace=n + 1) for n in range(count)), resource={"pad": "x" * 1000}),
    ),
}


@pytest.mark.parametrize("name", MANY)
def test_each_limit_takes_its_number_and_refuses_one_more(monkeypatch, inspect, name):
    most, build = MANY[name]
    limit(monkeypatch, **{name: most})
    for write, decode in ((as_json, otlp.decode_json), (lambda sent: sent.SerializeToString(), as_protobuf)):
        assert decode(write(build(3))) == build(3)
        assert refusal(decode, write(build(4))).code == "too_large"
        assert refusal(inspect, write(build(4))).code == "too_large"


def test_a_resource_counts_once_for_a_trace_of_many_spans(monkeypatch):
    limit(monkeypatch, copied_bytes=1500)
    sent = request(*(span(number) for number in range(1, 9)), resource={"pad": "x" * 1000})
    assert as_protobuf(sent.SerializeToString()) == sent


def test_what_a_container_copies_into_each_span_is_counted(monkeypatch, inspect):
    limit(monkeypatch, copied_bytes=3500)
    process = {"tags": [{"key": "pad", "value": "x" * 1000}]}
    spans = [
        {"traceID": "1", "spanID": span_id(n), "operationName": "", "processID": "p"} for n in range(1, 5)
    ]
    assert inspect(json.dumps({"spans": spans[:3], "processes": {"p": process}}).encode()).runs
    assert (
        refusal(inspect, json.dumps({"spans": spans, "processes": {"p": process}}).encode()).code
        == "too_large"
    )


def test_a_large_body_is_refused_before_it_is_parsed():
    # The torn end would make it undecodable.
    body = request_of(field(2, b"") * otlp.UNCOUNTED_BYTES) + b"\x0a"
    assert (
        refusal(otlp.decode_protobuf, body).message == "There are over 200,000 spans. Send smaller batches."
    )
    assert refusal(otlp.decode_json, b"[" + b"{}," * 3_000_000).code == "too_large"


def test_every_message_is_counted_but_the_doubles_of_an_embedding():
    def count(sent, most):
        limits.check_protobuf(sent.SerializeToString(), replace(limits.REQUEST, parts=most))

    # A group, its resource, a scope's spans, the scope, the span, the attribute, its value and the array.
    count(request(span(1, {"vector": [0.5] * 1000})), 8)
    count(request(span(1, {"vector": [1, 2]})), 10)
    with pytest.raises(UnreadableTraces):
        count(request(span(1, {"vector": [1, 2]})), 9)


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(st.integers(0, 10_000), st.binary(max_size=2))
def test_the_count_takes_whatever_protobuf_takes(position, change):
    sent = request(
        span(1, {"a": [0.5, -1, {"b": "x" * 200}], "c": 1e300}, events=[("e", {"d": True})], error="no")
    )
    sent.resource_spans[0].scope_spans[0].spans[0].flags = 2**32 - 1
    body = bytearray(sent.SerializeToString())
    position %= len(body)
    # Wire type 3 opens a group, which OTLP has never had.
    body[position : position + len(change)] = bytes(byte ^ (byte & 7 == 3) for byte in change)
    try:
        limits.check_protobuf(bytes(body), limits.REQUEST)
    except DecodeError:
        with pytest.raises(DecodeError):
            sent.FromString(bytes(body))


def test_a_large_body_with_a_cut_character_is_still_mended(monkeypatch):
    monkeypatch.setattr(otlp, "UNCOUNTED_BYTES", 0)
    decoded = otlp.decode_protobuf(request_of(span_of(1, attribute("k", field(1, b"a\xe2")))))
    assert decoded.resource_spans[0].scope_spans[0].spans[0].attributes[0].value.string_value == "a\ufffd"


def test_commas_count_as_values_only_outside_strings(monkeypatch):
    limit(monkeypatch, parts=20)
    prose = request(span(1, {"text": 'a "b", c\\' + ", d" * 100}))
    assert otlp.decode_json(as_json(prose)) == prose
    assert refusal(otlp.decode_json, json.dumps({"a\\": 'b"', "x": [0] * 100}).encode()).code == "too_large"


def test_json_inside_attributes_is_counted(monkeypatch):
    limit(monkeypatch, parts=50)
    assert refusal(as_protobuf, request(tool(1, "t", [{}] * 60)).SerializeToString()).code == "too_large"


def test_json_of_too_many_values_or_encodings_stays_text(monkeypatch):
    monkeypatch.setattr(values, "MAX_JSON_VALUES", 5)
    assert values.structured("[1, 2, 3, 4, 5]") == [1, 2, 3, 4, 5]
    assert values.structured("[1, 2, 3, 4, 5, 6]") == "[1, 2, 3, 4, 5, 6]"
    text = []
    for _ in range(values.MAX_ENCODINGS):
        text = json.dumps(text)
    assert (values.structured(text), values.structured(json.dumps(text))) == ([], json.dumps(text))


def test_a_local_gzip_bomb_is_refused_and_a_large_ordinary_file_is_not(monkeypatch, inspect):
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 100)
    assert inspect(gzip.compress(LINE)).runs
    assert refusal(inspect, gzip.compress(LINE + b" " * 2**20)).code == "too_large"


@pytest.mark.parametrize("idle", [b"{}\n", b"[]\n", b"{x\n", b'{"a": 1}\n', b'{"resourceSpans": []}\n'])
def test_records_without_a_span_are_limited(monkeypatch, inspect, idle):
    monkeypatch.setattr(limits, "MOST_IDLE_RECORDS", 5)
    monkeypatch.setattr(limits, "IDLE_RECORDS_A_USEFUL_ONE", 2)
    assert inspect(idle * 5 + LINE + idle * 2).runs
    assert refusal(inspect, idle * 6 + LINE).code == "not_traces"
    assert refusal(inspect, LINE + idle * 8).code == "too_large"


def test_records_that_never_close_are_not_read_over_and_over(monkeypatch, inspect):
    monkeypatch.setattr(files, "CHUNK", 2048)
    tail = b"1," * 10_000 + b"x\n"
    assert inspect(b"[0,\n" + tail + LINE).runs
    assert "never close" in refusal(inspect, b"[0,\n" * 50 + tail + LINE).message


@pytest.mark.parametrize("name, most", [("MOST_SPANS_A_RUN", 2), ("MOST_BYTES_A_RUN", 2500)])
def test_a_run_in_files_is_limited_across_lines(monkeypatch, inspect, name, most):
    monkeypatch.setattr(limits, name, most)
    lines = [as_json(request(span(number, {"pad": "x" * 1000}))) for number in (1, 2, 3)]
    assert inspect(b"\n".join(lines[:2])).runs[0].span_count == 2
    assert refusal(inspect, b"\n".join(lines)).code == "too_large"


def test_an_upload_is_sent_in_batches_of_few_enough_traces(monkeypatch, tmp_path):
    monkeypatch.setattr(spool, "BATCH_FRAGMENTS", 2)
    (tmp_path / "export").write_bytes(as_json(request(*(span(1, trace=trace) for trace in range(1, 6)))))
    with spool.gather([tmp_path / "export"]) as gathered:
        assert [len(otlp.decode_protobuf(body).resource_spans) for body in gathered.requests()] == [2, 2, 1]


def test_a_source_repeats_only_the_start_of_a_long_name():
    run = run_of(agent(1), tool(2, "n" * 5000, {}, "ok", call_id="a"), model(3, [result("ok", "a")]))
    assert [source.name for step in run.steps for source in step.context] == ["n" * 200]
