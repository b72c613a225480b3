import json

import pytest

from portal.traces.model_exchanges import model_exchanges, tool_definitions
from portal.traces.run import RunStatus
from tests.portal.traces.spans import asks, gap_codes, model, run_of, said, span, stored

SCHEMA = {"type": "OBJECT", "properties": {"type": {"type": "STRING"}}}
REQUEST = {
    "config": {
        "system_instruction": "Be brief",
        "tools": [{"function_declarations": [{"name": "find", "parameters": SCHEMA}]}],
    },
    "contents": [{"role": "user", "parts": [{"text": "Hi"}]}],
}
RESPONSE = {"content": {"role": "model", "parts": [{"text": "Hm", "thought": True}, {"text": "Hello"}]}}


def call_llm(response=RESPONSE):
    fields = {"llm_request": json.dumps(REQUEST), "llm_response": json.dumps(response), "session_id": "s"}
    own = {f"gcp.vertex.agent.{key}": value for key, value in fields.items()}
    return span(1, own | {"gen_ai.usage.input_tokens": 8}, name="call_llm", ms=9)


def tool(arguments, response, name="find"):
    fields = {"tool_call_args": arguments, "tool_response": json.dumps(response), "llm_request": "{}"}
    return span(5, {"gen_ai.tool.name": name} | {f"gcp.vertex.agent.{k}": v for k, v in fields.items()})


def test_a_call_recorded_three_times_counts_once_with_what_any_record_has():
    spans = [
        call_llm(),
        span(2, {"gen_ai.operation.name": "generate_content", "gen_ai.usage.input_tokens": 8}, parent=1),
        span(3, {"llm.request.type": "chat", "gen_ai.response.model": "m"}, parent=2),
    ]
    run = run_of(*spans)
    assert (run.model_calls, run.input_tokens, run.session_id) == (1, 8, "s")
    assert said(run) == [("system", "Be brief"), ("user", "Hi"), ("assistant", "Hello")]
    [exchange] = model_exchanges(stored(*spans))
    assert (exchange.model, exchange.tools, len(exchange.messages)) == ("m", ["find"], 2)


@pytest.mark.parametrize(("call_id", "is_matched"), [("adk-cb07c5ed", True), ("call_other", False)])
def test_an_id_that_adk_made_up_does_not_hide_the_models_request(call_id, is_matched):
    asked = model(1, [("user", "Hi")], asks(("find", {"q": "x"}, "find_0")))
    ran = {"name": "find", "call.id": call_id, "call.arguments": '{"q": "x"}', "call.result": "found"}
    run = run_of(asked, span(5, {f"gen_ai.tool.{key}": value for key, value in ran.items()}))
    assert ("no_tool_spans" not in gap_codes(run)) == is_matched


def test_geminis_schema_becomes_json_schema():
    [found] = tool_definitions(stored(call_llm()))
    assert found.parameters == {"type": "object", "properties": {"type": {"type": "string"}}}


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        ({"shelf": 4}, ({}, {"shelf": 4}, None)),
        ({"content": [{"type": "text", "text": "No."}], "isError": True}, ({}, "No.", "No.")),
        ({"result": "<not specified>"}, ({}, None, None)),
        ({}, (None, None, None)),
    ],
)
def test_tool_results_and_what_stands_in_for_them(response, expected):
    [call] = run_of(tool("{}", response)).tool_calls
    assert (call.arguments, call.result, call.error) == expected


def test_the_span_that_merges_parallel_calls_is_no_call():
    without_content = span(6, {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "(merged tools)"})
    assert run_of(call_llm(), tool("N/A", {}, name="(merged tools)"), without_content).tool_names == []


def test_an_error_in_the_response_fails_the_run_and_is_no_answer():
    run = run_of(call_llm({"error_code": "SAFETY"}))
    assert (run.status, run.output) == (RunStatus.FAILED, None)
