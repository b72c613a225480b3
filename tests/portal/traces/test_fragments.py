import pytest

from portal.traces.fragments import read_spans, split_by_trace
from portal.traces.otlp import decode_protobuf
from tests.portal.traces.spans import agent, feedback, request, run_id, span, span_id


def fragment_of(*spans):
    return split_by_trace(request(*spans)).fragments[run_id()]


def test_a_fragment_keeps_its_resource_and_scope():
    batch = split_by_trace(request(span(1), span(2, trace=2), span(3), resource={"service.name": "desk"}))
    fragment = batch.fragments[run_id()]
    assert decode_protobuf(fragment.to_bytes()) == request(
        span(1), span(3), resource={"service.name": "desk"}
    )
    assert read_spans(fragment.to_bytes()) == fragment.spans()


@pytest.mark.parametrize("edge", [2**7, 2**14, 2**21])
def test_a_fragment_is_valid_protobuf_wherever_a_length_takes_another_byte(edge):
    for size in range(edge - 100, edge + 1, 1 if edge < 2**21 else 9):
        sent = request(span(1, {"text": "x" * size}))
        sent.resource_spans[0].schema_url = sent.resource_spans[0].scope_spans[0].schema_url = "urn:schema"
        assert decode_protobuf(split_by_trace(sent).fragments[run_id()].to_bytes()) == sent


def test_keys_tell_a_repeat_from_a_changed_span():
    keys = fragment_of(span(1), span(1), span(1, name="changed")).keys
    assert [(len(key), key[:8].hex()) for key in keys] == [(12, span_id(1))] * 2
    assert keys[0] != keys[1]


def test_known_spans_are_dropped():
    known = set(fragment_of(span(1)).keys)
    assert [item.span_id for item in fragment_of(span(1), span(2)).without(known).spans()] == [span_id(2)]
    assert fragment_of(span(1)).without(known).keys == []


def test_later_feedback_is_filed_under_the_trace_it_links_to():
    assert list(split_by_trace(request(feedback(9, score=1, trace=2, about=(1, 1)))).fragments) == [run_id(1)]


def test_a_linked_span_that_does_work_stays_in_its_trace():
    linked = agent(1, "Hi", attributes={"annotations.0.annotation.name": "tone"}, trace=2)
    linked.links.add(trace_id=(1).to_bytes(16), span_id=(1).to_bytes(8))
    assert list(split_by_trace(request(linked)).fragments) == [run_id(2)]
