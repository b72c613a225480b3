import gzip
import json

import pytest

from portal.traces import otlp
from portal.traces.fragments import read_spans, split_by_trace
from portal.traces.limits import UnreadableTraces
from tests.portal.traces.spans import as_json, feedback, request, run_id, span, span_id, turn


def refusal(read, body):
    with pytest.raises(UnreadableTraces) as caught:
        read(body)
    return caught.value


def body_of(*spans):
    whole = [{"traceId": run_id(), "spanId": span_id(i)} | fields for i, fields in enumerate(spans, 1)]
    return json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": whole}]}]}).encode()


def with_value(value):
    return body_of({"attributes": [{"key": "k", "value": value}]})


def test_json_and_protobuf_give_the_same_request():
    values = {"a": [1, 2.5, True, b"\xff"], "b": {"c": ""}}
    sent = request(*turn(1), span(3, values, error="no"), feedback(4, about=(2, 1)), resource={"r": "é"})
    assert otlp.decode_json(as_json(sent)) == otlp.decode_protobuf(sent.SerializeToString()) == sent


def test_an_empty_request_is_valid():
    assert not otlp.decode_json(b"{}").resource_spans
    assert not otlp.decode_protobuf(b"").resource_spans


@pytest.mark.parametrize(
    "body", [b"", b"[]", b"null", b"{", b'{"resourceSpans": {}}', b'{"resourceSpans": [1]}']
)
def test_other_json_is_undecodable(body):
    assert refusal(otlp.decode_json, body).code == "undecodable"


def test_a_field_of_the_wrong_type_is_named():
    assert "startTimeUnixNano" in refusal(otlp.decode_json, body_of({"startTimeUnixNano": "noon"})).message


@pytest.mark.parametrize("bad", ["not an id", "abc", "0" * 32, "", 7, None])
def test_a_bad_id_costs_only_its_span(bad):
    batch = split_by_trace(otlp.decode_json(body_of({}, {"traceId": bad}, {"traceId": bad})))
    assert (batch.rejected, len(batch.reasons), list(batch.fragments)) == (2, 1, [run_id()])


def test_an_integer_beyond_64_bits_keeps_its_digits():
    decoded = otlp.decode_json(with_value({"intValue": 10**21}))
    assert read_spans(decoded.SerializeToString())[0].attributes == {"k": str(10**21)}


@pytest.mark.parametrize("wrap", ["array", "kvlist"])
def test_nesting_is_either_refused_or_readable_once_stored(wrap):
    value, outcomes = {"stringValue": "x"}, set()
    for _ in range(60):
        value = {f"{wrap}Value": {"values": [value if wrap == "array" else {"key": "k", "value": value}]}}
        try:
            fragment = split_by_trace(otlp.decode_json(with_value(value))).fragments[run_id()]
            outcomes.add(len(read_spans(fragment.to_bytes())))
        except UnreadableTraces as error:
            outcomes.add(error.code)
    assert outcomes == {1, "too_deep"}
    assert refusal(otlp.decode_json, b"[" * 100_000).code == "too_deep"


def test_half_a_character_does_not_sink_a_protobuf_batch():
    body = request(span(1, {"k": "cut XXX"}), span(2)).SerializeToString().replace(b"XXX", b"\xed\xa0\xbd")
    first, second = read_spans(otlp.decode_protobuf(body).SerializeToString())
    assert first.attributes["k"].rstrip("\ufffd") == "cut "
    assert second.span_id == span_id(2)


def test_cut_protobuf_is_undecodable():
    assert refusal(otlp.decode_protobuf, request(span(1)).SerializeToString()[:-3]).code == "undecodable"


def test_gzip_members_are_joined_up_to_the_cap(monkeypatch):
    monkeypatch.setattr(otlp, "MAX_BODY_BYTES", 4)
    assert otlp.decompress(gzip.compress(b"ab") + gzip.compress(b"cd")) == b"abcd"
    assert refusal(otlp.decompress, gzip.compress(b"ab") + gzip.compress(b"cde")).code == "too_large"


@pytest.mark.parametrize(
    "body",
    [b"plain", gzip.compress(b"abc", mtime=0)[:-4], gzip.compress(b"", mtime=0)[:10] + b"\xff" * 9],
    ids=["plain", "cut", "garbled"],
)
def test_bad_gzip_is_undecodable(body):
    assert refusal(otlp.decompress, body).code == "undecodable"
