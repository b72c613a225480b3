"""One failed span, written as each producer writes it, reads as the same span."""

import json

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

from portal.traces.fragments import split_by_trace
from portal.traces.span import ORIGINAL_TRACE_ID, Event
from portal.traces.spool import gather
from tests.portal.traces import spans
from tests.support.trace_files import inspect_files

TRACE, SPAN, PARENT = "0" * 16 + "ab" * 8, "00" + "cd" * 7, "ef" * 8
START, END = 1_700_000_000_250_000_000, 1_700_000_001_500_000_000
ISO = {"start_time": "2023-11-14T22:13:20.250Z", "end_time": "2023-11-15T00:13:21.5+02:00"}
NANO = {"start_time": START, "end_time": END}
OWN = {"shop": "Zürich", "items": 3}
EVENTS = [{"name": "retry", "attributes": {"attempt": 2}}]
COMMON = {"name": "lookup", "attributes": OWN, "events": EVENTS}
PHOENIX = {
    "name": "lookup",
    "events": EVENTS,
    "parent_id": PARENT,
    "status_code": "ERROR",
    "status_message": "down",
}
ROW = PHOENIX | {"context.trace_id": TRACE, "context.span_id": SPAN, "attributes.absent": float("nan")}
ROW |= {"attributes.shop": "Zürich", "attributes.items": 3.0}
OTLP = {
    "traceId": TRACE,
    "spanId": SPAN,
    "parentSpanId": PARENT,
    "name": "lookup",
    "startTimeUnixNano": START,
    "endTimeUnixNano": END,
    "status": {"code": 2, "message": "down"},
    "attributes": [
        {"key": "shop", "value": {"stringValue": "Zürich"}},
        {"key": "items", "value": {"intValue": 3}},
    ],
    "events": [{"name": "retry", "attributes": [{"key": "attempt", "value": {"intValue": 2}}]}],
    "droppedAttributesCount": 4,
}


def tags(fields):
    return [{"key": key, "value": value} for key, value in fields.items()]


JAEGER = {
    "traceID": TRACE.lstrip("0"),
    "spanID": SPAN.lstrip("0"),
    "operationName": "lookup",
    "references": [
        {"refType": "FOLLOWS_FROM", "traceID": "1", "spanID": "2"},
        {"refType": "CHILD_OF", "spanID": PARENT},
    ],
    "startTime": START // 1000,
    "duration": 1_250_000,
    "tags": tags(
        OWN | {"error": True, "otel.status_description": "down", "otel.dropped_attributes_count": 4}
    ),
    "logs": [{"fields": tags({"event": "retry", "attempt": 2})}],
}
RECORDS = {
    "tempo": {"batches": [{"instrumentationLibrarySpans": [{"spans": [OTLP]}]}]},
    "tempo, newer": {"batches": [{"scopeSpans": [{"spans": [OTLP]}]}]},
    "tempo, API v2": {"trace": {"resourceSpans": [{"scopeSpans": [{"spans": [OTLP]}]}]}},
    "jaeger": {"data": [{"spans": [JAEGER]}]},
    "python": COMMON
    | ISO
    | {
        "context": {"trace_id": f"0x{TRACE}", "span_id": f"0x{SPAN}"},
        "parent_id": f"0x{PARENT}",
        "status": {"status_code": "ERROR", "description": "down"},
    },
    "javascript": COMMON
    | {
        "spanContext": {"traceId": TRACE, "spanId": SPAN},
        "parentSpanContext": {"spanId": PARENT},
        "startTime": divmod(START, 10**9),
        "endTime": divmod(END, 10**9),
        "status": {"code": 2, "message": "down"},
        "droppedAttributesCount": 4,
    },
    "flat": COMMON
    | NANO
    | {
        "trace_id": TRACE.upper(),
        "span_id": SPAN,
        "parent_span_id": PARENT,
        "status": {"code": "ERROR", "message": "down"},
        "dropped_attributes_count": 4,
    },
    "any-agent": {
        "spans": [
            COMMON
            | NANO
            | {
                "context": {"trace_id": int(TRACE, 16), "span_id": int(SPAN, 16)},
                "parent": {"span_id": int(PARENT, 16)},
                "status": {"status_code": "error", "description": "down"},
            }
        ]
    },
    "phoenix API": {"data": [COMMON | PHOENIX | ISO | {"context": {"trace_id": TRACE, "span_id": SPAN}}]},
    "phoenix row": ROW | ISO,
    "phoenix row, milliseconds": ROW | {name: time // 10**6 for name, time in NANO.items()},
    "phoenix columns": {
        name: {SPAN: cell} for name, cell in (ROW | ISO).items() if name != "context.span_id"
    },
}
RECORDS["javascript, floats"] = json.loads(json.dumps(RECORDS["javascript"]), parse_int=float)
RECORDS["javascript, floats"] |= {"attributes": OWN}
RECORDS["any-agent, quoted"] = json.loads(
    json.dumps(RECORDS["any-agent"]), parse_int=lambda digits: digits if len(digits) > 1 else int(digits)
)
HELLO = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hi"}]
BYE = [{"role": "user", "content": "Bye"}]


@pytest.fixture
def saved(tmp_path):
    def saved(*records, indent=None):
        path = tmp_path / "export"
        path.write_text("\n".join(json.dumps(record, indent=indent) for record in records))
        return [path]

    return saved


def spans_in(paths):
    with gather(paths) as gathered:
        assert gathered.warnings == []
        return {run_id: gathered.spans(run_id) for run_id in gathered.run_ids}


@pytest.mark.parametrize("name", RECORDS)
def test_every_container_gives_the_same_span(saved, name):
    [span] = spans_in(saved(RECORDS[name]))[TRACE]
    assert (span.span_id, span.parent_span_id, span.name) == (SPAN, PARENT, "lookup")
    assert (span.start, span.end, span.error()) == (START, END, "down")
    assert repr({key: span.attributes[key] for key in OWN}) == repr(OWN)
    assert "absent" not in span.attributes
    [event] = span.events
    assert Event(event.name, {"attempt": event.attributes["attempt"]}) == Event("retry", {"attempt": 2})
    assert span.dropped_attributes == (4 if "dropped" in json.dumps(RECORDS[name]) else 0)


@pytest.mark.parametrize("indent", [None, 2])
def test_containers_mix_in_lines_and_arrays(saved, indent):
    records = list(RECORDS.values())
    assert len(spans_in(saved(*records, records, indent=indent))[TRACE]) == 2 * len(records)


def test_a_broken_record_is_reported_and_an_unreadable_time_is_unknown(saved):
    broken, untimed = RECORDS["flat"] | {"attributes": 7}, RECORDS["flat"] | {"start_time": "noon"}
    with gather(saved({"spans": [untimed, broken]})) as gathered:
        assert [span.start for span in gathered.spans(TRACE)] == [0]
        assert "line 1 (.spans[1]) was skipped" in gathered.warnings[0]


def test_phoenix_s_nesting_becomes_openinference_names(saved):
    call = {"message.tool_calls": [{"tool_call.function.name": "find"}]}
    row = ROW | {"span_kind": "LLM", "attributes.llm.output_messages": [{"message": {"role": "user"}}, call]}
    [span] = spans_in(saved(row | {"attributes.metadata": {"plan": {"tier": 1}}}))[TRACE]
    assert span.attributes == OWN | {
        "openinference.span.kind": "LLM",
        "llm.output_messages.0.message.role": "user",
        "llm.output_messages.1.message.tool_calls.0.tool_call.function.name": "find",
        "metadata": '{"plan": {"tier": 1}}',
    }


def langfuse(trace_id):
    original = {
        "attributes": {"shop": "Zürich"},
        "resourceAttributes": {"service.name": "desk"},
        "plan": "gold",
    }
    observations = [
        {
            "id": "call-1",
            "parentObservationId": "turn-1",
            "type": "GENERATION",
            "input": HELLO[:1],
            "output": "Hi",
            "model": "small",
            "usageDetails": {"input": 5},
            "level": "ERROR",
            "statusMessage": "down",
            "metadata": json.dumps(original),
        },
        {"id": "turn-1", "type": "SPAN", "startTime": ISO["start_time"], "usage": {"input": 0, "output": 0}},
    ]
    scores = [{"name": "helpful", "value": 0, "source": "ANNOTATION", "comment": "No."}]
    trace = {"id": trace_id, "sessionId": "s", "userId": "u", "scores": scores, "observations": observations}
    return {"trace": trace, "observations": observations}


@pytest.mark.parametrize("from_the_api", [False, True])
def test_a_langfuse_trace_has_the_attributes_of_its_sdks(saved, from_the_api):
    download = langfuse("Order 17")
    paths = saved(download["trace"] if from_the_api else download)
    call, root = spans_in(paths)["Order 17"]
    assert (call.parent_span_id, call.error(), call.resource) == (
        root.span_id,
        "down",
        {"service.name": "desk"},
    )
    assert call.attributes == {
        "shop": "Zürich",
        "metadata": '{"plan": "gold"}',
        "langfuse.observation.type": "generation",
        "langfuse.observation.input": json.dumps(HELLO[:1]),
        "langfuse.observation.output": "Hi",
        "langfuse.observation.model.name": "small",
        "langfuse.observation.usage_details": '{"input": 5}',
        "langfuse.observation.level": "ERROR",
        "langfuse.observation.status_message": "down",
    }
    assert "langfuse.observation.usage_details" not in root.attributes
    [run] = inspect_files(paths).runs
    assert (run.session_id, run.user_id, run.has_root) == ("s", "u", True)
    assert [(each.name, each.score, each.source) for each in run.feedback] == [("helpful", 0, "HUMAN")]


def test_ids_that_differ_at_all_stay_apart_and_keep_their_text(saved):
    ids = {"ab" * 16, "abababab-abab-abab-abab-abababababab", "ab", "AB", "0ab", "会话"}
    assert spans_in(saved(*map(langfuse, ids))).keys() == ids


@pytest.mark.parametrize("unfit", ["a/b", "..", "\x1b[2J", "x" * 201])
def test_an_id_that_cannot_be_in_an_address_gives_a_hex_run_id(saved, unfit):
    [run_id] = spans_in(saved(langfuse(unfit)))
    assert len(bytes.fromhex(run_id)) == 16


def test_a_sender_cannot_rename_a_trace():
    sent = spans.request(spans.span(1))
    sent.resource_spans[0].scope_spans[0].scope.attributes.add(
        key=ORIGINAL_TRACE_ID
    ).value.string_value = "other"
    assert list(split_by_trace(sent).fragments) == [spans.run_id()]


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize("shape", [list, lambda messages: {"turns": messages}])
@pytest.mark.parametrize("in_an_array", [False, True])
def test_each_transcript_is_one_run(saved, shape, in_an_array, indent):
    records = [shape(HELLO), shape(BYE)]
    found = inspect_files(saved(*([records] if in_an_array else records), indent=indent), "turns")
    assert sorted(run.input for run in found.runs) == ["Bye", "Hello"]


def test_what_the_python_sdk_prints(tmp_path):
    provider = TracerProvider(shutdown_on_exit=False)
    tracer = provider.get_tracer("test")
    with (tmp_path / "log").open("w") as log:
        provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(out=log)))
        with pytest.raises(KeyError), tracer.start_as_current_span("turn") as root:
            tracer.start_span("lookup", attributes=OWN).end()
            raise KeyError("order")
    child, parent = spans_in([tmp_path / "log"])[f"{root.context.trace_id:032x}"]
    assert (child.parent_span_id, child.attributes, child.error()) == (parent.span_id, OWN, None)
    assert (parent.error(), abs(parent.start - root.start_time) < 2000) == ("KeyError: 'order'", True)


@pytest.mark.parametrize("odd", [None, "\ud83d", -1, 1e400, [], [[]], {"a": {}}, True])
def test_no_field_of_any_type_stops_the_file(saved, odd):
    def changed(value):
        yield odd
        if isinstance(value, dict):
            yield from (value | {key: other} for key in value for other in changed(value[key]))
        elif isinstance(value, list | tuple) and value:
            yield from ([other, *value[1:]] for other in changed(value[0]))

    records = [other for record in (*RECORDS.values(), langfuse("t")) for other in changed(record)]
    assert "last" in inspect_files(saved(*records, langfuse("last"))).conversations
