"""Generated spans that use the conventions' keys with values of any kind."""

import json
from dataclasses import asdict, fields

from hypothesis import given, settings
from hypothesis import strategies as st

from portal.traces.build import build_run, with_calls
from portal.traces.dialects.chat_transcript import MESSAGES
from portal.traces.fragments import read_spans, split_by_trace
from portal.traces.limits import UnreadableTraces
from portal.traces.model_exchanges import model_exchanges, tool_definitions
from portal.traces.otlp import decode_json
from portal.traces.run import RunSummary
from portal.traces.summary import summarise
from tests.portal.traces.expectations import check_storable
from tests.portal.traces.spans import agent, as_json, asks, model, request, result, run_id, span, stored, tool

QUICK = settings(derandomize=True, database=None, deadline=None, max_examples=100)

MESSAGE_FIELDS = """role content tool_call_id tool_calls.0.tool_call.id tool_calls.0.tool_call.function.name
tool_calls.0.tool_call.function.arguments contents.0.message_content.image.image.url""".split()  # noqa: SIM905
KEYS = """input.value output.value session.id user.id metadata tool.name tool.id llm.model_name error.type
llm.token_count.prompt retrieval.documents.0.document.content annotations.0.annotation.name app\0key
annotations.0.annotation.score annotations.0.annotation.label gen_ai.input.messages gen_ai.output.messages
gen_ai.system_instructions gen_ai.tool.call.result gen_ai.tool.call.arguments gen_ai.retrieval.documents
gen_ai.conversation.id gen_ai.evaluation.score.value exception.message openinference.span.kind
gen_ai.operation.name""".split()  # noqa: SIM905
KEYS += """ai.prompt ai.prompt.messages ai.prompt.tools ai.response.toolCalls ai.toolCall.result
gcp.vertex.agent.llm_request gcp.vertex.agent.llm_response gcp.vertex.agent.tool_response events content
traceloop.entity.input traceloop.entity.output gen_ai.prompt.0.content gen_ai.prompt.0.role gen_ai.prompt
langfuse.observation.type langfuse.observation.input langfuse.observation.output gen_ai.tool.definitions
langfuse.observation.usage_details replayproof.transcript.system message""".split()  # noqa: SIM905
KEYS += [f"llm.{side}_messages.0.message.{field}" for side in ("input", "output") for field in MESSAGE_FIELDS]
WORDS = """role type parts content text user assistant tool tool_call tool_call_response tool_calls function
name id arguments kwargs data messages image url source mime_type __REDACTED__ data:image/png;base64,A
Observation: toolUse toolResult tool-result toolName value output result json config tools parameters system
isError input total \0""".split()  # noqa: SIM905
EVENTS = ["exception", "gen_ai.evaluation.result", "gen_ai.choice", "gen_ai.tool.message"]

words = st.sampled_from(WORDS)
scalars = words | st.text(max_size=3) | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats()


def nested(leaves, keys):
    return st.recursive(
        leaves,
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=4),
        max_leaves=8,
    )


in_json = nested(scalars | st.sampled_from([None, "\ud83d"]), words | st.just("\ud83d"))
parts = st.builds(
    lambda kind, rest: {**rest, "type": kind}, words, st.dictionaries(words, in_json, max_size=3)
)
chats = st.lists(st.fixed_dictionaries({"role": words, "parts": st.lists(parts, max_size=2)}), max_size=2)
deep = st.sampled_from([50, 900, 5000]).map(lambda depth: "[" * depth + "]" * depth)
values = nested(scalars | st.binary(max_size=2), words) | (in_json | chats).map(json.dumps) | deep
attributes = st.dictionaries(st.sampled_from(KEYS), values, max_size=5)
FIND = asks(("find", {}, "a"))
BASES = [
    span(1),
    agent(1, "In?", "Yes."),
    model(1, [("user", "In?")], FIND, tokens=(1, 1)),
    model(1, [("user", "In?"), FIND, result("2", "a")], "Yes."),
    tool(1, "find", {}, "2", error="no"),
    *(span(1, {"openinference.span.kind": kind}) for kind in ("RETRIEVER", "EVALUATOR")),
    *(
        span(1, {"gen_ai.operation.name": name})
        for name in ("chat", "execute_tool", "invoke_agent", "retrieval")
    ),
    *(span(1, {"ai.operationId": name}) for name in ("ai.generateText.doGenerate", "ai.toolCall")),
    *(span(1, {f"gcp.vertex.agent.{key}": "{}"}) for key in ("llm_request", "tool_call_args")),
    *(span(1, {"langfuse.observation.type": name}) for name in ("generation", "span", "tool", "retriever")),
    span(1, {"llm.request.type": "chat", "gen_ai.system": "any"}),
    span(1, {"traceloop.span.kind": "tool"}),
    span(1, {"replayproof.transcript.messages": '[{"role": "assistant", "content": "Yes."}]'}),
]


@st.composite
def spans(draw):
    events = st.tuples(st.sampled_from(EVENTS), attributes)
    built = span(1, events=draw(st.lists(events, max_size=1)))
    built.MergeFrom(draw(st.sampled_from(BASES)))
    built.MergeFrom(span(draw(st.integers(1, 5)), draw(attributes), parent=draw(st.integers(0, 6))))
    times = st.sampled_from([0, 1, 2, 2**64 - 1])
    built.start_time_unix_nano, built.end_time_unix_nano = draw(times), draw(times)
    return built


@QUICK
@given(st.lists(spans(), min_size=1, max_size=6), st.randoms(use_true_random=False))
def test_any_spans_give_one_storable_run_in_any_order_and_with_repeats(sent, random):
    run = build_run(run_id(), stored(*sent))
    check_storable(run)
    recorded = [*tool_definitions(stored(*sent)), *model_exchanges(stored(*sent))]
    json.dumps([asdict(item) for item in recorded], allow_nan=False, ensure_ascii=False).encode()
    again = sent + random.choices(sent, k=3)
    random.shuffle(again)
    assert build_run(run_id(), stored(*again)) == run
    summary = summarise(run_id(), stored(*again))
    assert summary == RunSummary(**{field.name: getattr(run, field.name) for field in fields(RunSummary)})
    assert [call.name for call in run.tool_calls] == (run.tool_names or [])
    assert with_calls(summary, stored(*again)).tool_calls == run.tool_calls


@QUICK
@given(st.integers(0, 1000), in_json)
def test_json_with_any_one_value_replaced_is_read_or_refused(position, value):
    document = json.loads(
        as_json(request(span(2, {"a": [1, 0.5, True, b"x"], "b": "c"}, parent=1, error="e")))
    )
    places, containers = [], [document]
    for container in containers:
        for key in container if isinstance(container, dict) else range(len(container)):
            places.append((container, key))
            if isinstance(container[key], dict | list):
                containers.append(container[key])
    container, key = places[position % len(places)]
    container[key] = value
    try:
        batch = split_by_trace(decode_json(json.dumps(document).encode()))
    except UnreadableTraces as error:
        assert error.code == "undecodable"
    else:
        assert all(len(read_spans(fragment.to_bytes())) == 1 for fragment in batch.fragments.values())


def test_tool_spans_beside_a_transcript_are_its_calls():
    said = span(1, {MESSAGES: json.dumps([{"role": "assistant", "content": "Yes."}])})
    run = build_run(run_id(), stored(said, tool(2, "find")))
    assert [call.name for call in run.tool_calls] == run.tool_names == ["find"]
