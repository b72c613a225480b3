"""Inputs that are small to send and costly to read. Each function makes one body."""

import json
from collections.abc import Iterable

from opentelemetry.proto.trace.v1.trace_pb2 import Span

from tests.portal.traces import spans as trace_spans
from tests.portal.traces.protobuf_bytes import attribute, field, request_of, span_of

MIB = 2**20
# Just under the limit on a body, so that its size alone does not refuse it.
FULL = 63 * MIB
RUN_LIMIT = 50_000
ZALGO = "a" + "\u0301" * 100_000 + "\u0316" * 99_000


def _sent(spans: Iterable[Span]) -> bytes:
    return trace_spans.request(*spans).SerializeToString()


def _json_spans(spans: bytes) -> bytes:
    return b'{"resourceSpans":[{"scopeSpans":[{"spans":[' + spans + b"]}]}]}"


def _call(number: int, parent: int) -> Span:
    return trace_spans.tool(number, "find", {"order": number}, "ok", parent=parent)


def spaces() -> bytes:
    return b" " * MIB


def empty_records() -> bytes:
    return b"{}\n" * (FULL // 3)


def broken_lines() -> bytes:
    return b"{x\n" * (FULL // 3)


def unclosed_arrays() -> bytes:
    return b"[0,\n" * 800 + b"1.5," * MIB + b"x"


def deep_json() -> bytes:
    return _json_spans(b"[" * MIB + b"]" * MIB)


def deep_value() -> bytes:
    value = b""
    for _ in range(10_000):
        value = field(5, field(1, value))
    return request_of(span_of(1, attribute("deep", value)))


def deep_json_in_attribute() -> bytes:
    return _sent([trace_spans.tool(1, "find", "[" * MIB + "]" * MIB, '{"a":' * 900 + "1" + "}" * 900)])


def wide_json_in_attribute() -> bytes:
    return _sent([trace_spans.tool(1, "find", "{}", "[" + '"ab",' * (FULL // 20) + "0]")])


def wide_json_in_many_attributes() -> bytes:
    result = "[" + "{}," * (FULL // 3000) + "0]"
    return _sent(trace_spans.tool(number, "find", "{}", result) for number in range(1, 1001))


def json_encoded_over_and_over() -> bytes:
    text = json.dumps(["x" * 4 * MIB])
    quote = "\\u0022"
    opening = ["\\" + "u005c" * level + quote[1:] for level in range(1000)]
    inner = text.replace('"', "\\" + "u005c" * 1000 + quote[1:])
    return _sent(
        [trace_spans.tool(1, "find", "{}", '"' + "".join(opening) + inner + "".join(opening[::-1]) + '"')]
    )


def parent_chain() -> bytes:
    return _sent(trace_spans.model(number, parent=number - 1) for number in range(1, 20_001))


def parent_cycle() -> bytes:
    return _sent(_call(number, number % 10_000 + 1) for number in range(1, 10_001))


def nearly_full_run() -> bytes:
    return _sent(
        [trace_spans.agent(1, "In?", "Yes."), *(_call(number, 1) for number in range(2, RUN_LIMIT - 10))]
    )


def late_span(number: int) -> bytes:
    return _sent([_call(number, 1)])


def overfull_run() -> bytes:
    return request_of(*(span_of(number) for number in range(1, 5 * RUN_LIMIT)))


def empty_spans() -> bytes:
    return request_of(field(2, b"") * (FULL // 2))


def empty_json_spans() -> bytes:
    return _json_spans(b"{}," * (FULL // 3) + b"{}")


def tiny_traces(count: int = 2_000_000) -> bytes:
    return request_of(*(span_of(1, trace=number) for number in range(1, count + 1)))


def empty_events() -> bytes:
    return request_of(span_of(1, field(11, b"") * (FULL // 2)))


def attributes(count: int) -> bytes:
    one = field(1, b"x")
    return request_of(span_of(1, b"".join(attribute(f"k{number}", one) for number in range(count))))


def empty_attributes() -> bytes:
    return request_of(span_of(1, field(9, b"") * (FULL // 2)))


def shared_resource() -> bytes:
    spans = (trace_spans.span(1, trace=number) for number in range(1, 20_000))
    return trace_spans.request(*spans, resource={"pad": "x" * 8 * MIB}).SerializeToString()


def shared_jaeger_process() -> bytes:
    ids = {"traceID": trace_spans.run_id(), "operationName": "step", "processID": "p"}
    process = {"serviceName": "s", "tags": [{"key": "pad", "type": "string", "value": "x" * 8 * MIB}]}
    spans = [ids | {"spanID": trace_spans.span_id(number)} for number in range(1, 20_000)]
    return json.dumps({"traceID": trace_spans.run_id(), "spans": spans, "processes": {"p": process}}).encode()


def long_history() -> bytes:
    messages = [{"role": role, "content": "x"} for _ in range(40_000) for role in ("user", "assistant")]
    chat = {"gen_ai.operation.name": "chat", "gen_ai.input.messages": json.dumps(messages)}
    return _sent([trace_spans.span(1, chat)])


def long_texts_met_often() -> bytes:
    """An answer and a tool's name, each of which thousands of small spans are compared with or quote."""
    long = "x" * 4 * MIB
    outer = trace_spans.span(
        2, {"gen_ai.operation.name": "execute_tool"}, parent=1, name=f"execute_tool {long}"
    )
    inner = (_call(number, 2) for number in range(10, 5000))
    named = trace_spans.tool(3, long, "{}", "ok", call_id="a", parent=1)
    calls = (
        trace_spans.model(number, [trace_spans.result("ok", "a")], "no", parent=1)
        for number in range(5000, 10_000)
    )
    return _sent([trace_spans.agent(1, "In?", f" {long} "), outer, named, *inner, *calls])


def combining_marks() -> bytes:
    return _sent(
        [trace_spans.agent(1, ZALGO, "Yes.", name=ZALGO), trace_spans.tool(2, ZALGO, ZALGO, "ok", parent=1)]
    )
