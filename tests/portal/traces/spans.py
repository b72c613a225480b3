"""Builders for OTLP test requests. Ids are small numbers, and times are milliseconds after `START`."""

import base64
import json
from datetime import UTC, datetime

from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from portal.traces.build import build_run
from portal.traces.fragments import read_spans

START = datetime(2026, 1, 1, tzinfo=UTC)


def run_id(trace=1):
    return f"{trace:032x}"


def span_id(number):
    return f"{number:016x}"


def any_value(value):
    if isinstance(value, list):
        return AnyValue(array_value={"values": [any_value(item) for item in value]})
    if isinstance(value, dict):
        return AnyValue(kvlist_value={"values": key_values(value)})
    kinds = {str: "string", bool: "bool", int: "int", float: "double", bytes: "bytes"}
    return AnyValue(**{f"{kinds[type(value)]}_value": value})


def key_values(attributes):
    return [
        KeyValue(key=key, value=any_value(value)) for key, value in attributes.items() if value is not None
    ]


def span(number, attributes=None, *, trace=1, parent=None, name="step", at=None, ms=1, error=None, events=()):
    """Starts at `number` milliseconds unless told, so spans run in the order of their numbers."""
    start = int(START.timestamp()) * 10**9 + (number if at is None else at) * 10**6
    return Span(
        trace_id=trace.to_bytes(16),
        span_id=number.to_bytes(8),
        parent_span_id=parent.to_bytes(8) if parent else b"",
        name=name,
        start_time_unix_nano=start,
        end_time_unix_nano=start + ms * 10**6,
        attributes=key_values(attributes or {}),
        status=Status(code=Status.STATUS_CODE_ERROR, message=error) if error else None,
        events=[{"name": event, "attributes": key_values(fields)} for event, fields in events],
    )


def kind(declared, number, attributes=None, **options):
    return span(number, {"openinference.span.kind": declared, **(attributes or {})}, **options)


def agent(number, question=None, answer=None, *, session=None, user=None, attributes=None, **options):
    own = {"input.value": question, "output.value": answer, "session.id": session, "user.id": user}
    return kind("AGENT", number, own | (attributes or {}), **{"name": "agent", "ms": 100} | options)


def model(number, inputs=(), reply=None, *, tokens=(None, None), attributes=None, **options):
    """A message is `(role, text)`, `asks(...)` or `result(...)`. The reply may also be plain text."""
    replies = [] if reply is None else [("assistant", reply) if isinstance(reply, str) else reply]
    own = {
        "llm.model_name": "test-model",
        "llm.token_count.prompt": tokens[0],
        "llm.token_count.completion": tokens[1],
        **_flatten("llm.input_messages", inputs),
        **_flatten("llm.output_messages", replies),
    }
    return kind("LLM", number, own | (attributes or {}), **{"name": "chat"} | options)


def tool(number, name, arguments=None, output=None, *, call_id=None, **options):
    own = {
        "tool.name": name,
        "input.value": _text(arguments),
        "output.value": _text(output),
        "tool.id": call_id,
    }
    return kind("TOOL", number, own, name=name, **options)


def feedback(number, *, label=None, score=None, metric="user_feedback", about=None, **options):
    """`about` is the `(trace, span)` that the feedback links to."""
    fields = {"name": metric, "label": label, "score": score, "annotator_kind": "HUMAN"}
    own = {f"trace.annotations.0.annotation.{key}": value for key, value in fields.items()}
    built = kind("EVALUATOR", number, own, name="feedback", **options)
    if about:
        built.links.add(trace_id=about[0].to_bytes(16), span_id=about[1].to_bytes(8))
    return built


def asks(*calls):
    """An assistant message that asks for tools, each `(name, arguments, call id)`."""
    fields = {"role": "assistant"}
    for index, (name, arguments, call_id) in enumerate(calls):
        fields[f"tool_calls.{index}.tool_call.id"] = call_id
        fields[f"tool_calls.{index}.tool_call.function.name"] = name
        fields[f"tool_calls.{index}.tool_call.function.arguments"] = _text(arguments)
    return fields


def result(text, call_id=None):
    return {"role": "tool", "content": text, "tool_call_id": call_id}


def turn(trace, question="Is it in?", answer="Yes.", *, history=(), session=None, user=None, at=0):
    """A whole run: an agent span around one model call. `history` holds `(question, answer)` pairs."""
    earlier = [message for asked, said in history for message in (("user", asked), ("assistant", said))]
    return [
        agent(1, question, answer, session=session, user=user, trace=trace, at=at),
        model(2, [*earlier, ("user", question)], answer, tokens=(10, 5), trace=trace, parent=1, at=at + 1),
    ]


def request(*spans, resource=None):
    built = ExportTraceServiceRequest()
    group = built.resource_spans.add(resource={"attributes": key_values(resource or {})})
    group.scope_spans.add(scope={"name": "tests"}, spans=spans)
    return built


def as_json(built):
    """OTLP/JSON, which has hex ids and numbers for enums."""
    document = MessageToDict(built, use_integers_for_enums=True)
    for group in document.get("resourceSpans", ()):
        for item in (item for scope in group["scopeSpans"] for item in scope.get("spans", ())):
            for holder in (item, *item.get("links", ())):
                for key in holder.keys() & {"traceId", "spanId", "parentSpanId"}:
                    holder[key] = base64.b64decode(holder[key]).hex()
    return json.dumps(document).encode()


def stored(*spans, resource=None):
    return read_spans(request(*spans, resource=resource).SerializeToString())


def run_of(*spans, resource=None):
    return build_run(run_id(), stored(*spans, resource=resource))


def said(run):
    return [(message.role, message.content) for message in run.messages]


def gap_codes(run):
    return {gap.code for gap in run.missing}


def _text(value):
    return value if value is None or isinstance(value, str) else json.dumps(value)


def _flatten(prefix, messages):
    fields = [item if isinstance(item, dict) else {"role": item[0], "content": item[1]} for item in messages]
    return {
        f"{prefix}.{i}.message.{key}": value for i, item in enumerate(fields) for key, value in item.items()
    }
