import json

import pytest

from tests.portal.traces.spans import agent, gap_codes, run_of, span

ASK = {"role": "user", "parts": [{"type": "text", "content": "In?"}]}
CALL = {
    "role": "assistant",
    "parts": [{"type": "tool_call", "id": "a", "name": "find", "arguments": {"n": 1}}],
}
RESULT = {"role": "user", "parts": [{"type": "tool_call_response", "id": "a", "result": {"copies": 2}}]}
ANSWER = {
    "role": "assistant",
    "parts": [{"type": "reasoning", "content": "Hm"}, {"type": "text", "content": "Yes."}],
}


def chat(number, inputs, reply, extra=None, encode=json.dumps, **options):
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "test-model",
        "gen_ai.system_instructions": encode([{"type": "text", "content": "Be brief"}]),
        "gen_ai.input.messages": encode(inputs),
        "gen_ai.output.messages": encode([reply]),
        "gen_ai.usage.input_tokens": 10,
    }
    return span(number, attributes | (extra or {}), **options)


@pytest.mark.parametrize("encode", [json.dumps, list], ids=["as text", "structured"])
def test_genai_spans_are_read_under_a_root_of_another_dialect(encode):
    ran = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.call.id": "a"}
    run = run_of(
        agent(1),
        chat(2, [ASK], CALL, {"gen_ai.conversation.id": "desk-1"}, encode, parent=1),
        span(3, ran, name="execute_tool find", parent=1),
        chat(4, [ASK, CALL, RESULT], ANSWER, encode=encode, parent=1),
    )
    assert [message.role for message in run.messages] == ["system", "user", "assistant", "tool", "assistant"]
    assert [(call.name, call.arguments, call.result) for call in run.tool_calls] == [
        ("find", {"n": 1}, {"copies": 2})
    ]
    assert (run.input, run.output, run.session_id, run.input_tokens) == ("In?", "Yes.", "desk-1", 20)
    assert (run.steps[1].model, run.missing) == ("test-model", [])


def test_a_response_id_is_no_session():
    assert run_of(chat(1, [ASK], ANSWER, {"gen_ai.conversation.id": "resp_0e32"})).session_id is None


def test_an_evaluation_event_is_feedback():
    fields = {"gen_ai.evaluation.name": "tone", "gen_ai.evaluation.score.value": 0.25}
    run = run_of(chat(1, [ASK], ANSWER, events=[("gen_ai.evaluation.result", fields)]))
    assert ([(item.name, item.score) for item in run.feedback], run.model_calls) == ([("tone", 0.25)], 1)


def test_retrieved_documents_are_kept():
    found = json.dumps([{"id": "1", "content": "Opens at nine"}, {"id": "2"}])
    run = run_of(span(1, {"gen_ai.operation.name": "retrieval", "gen_ai.retrieval.documents": found}))
    assert run.steps[0].documents == ["Opens at nine"]


def test_messages_that_were_cut_short_are_a_gap():
    run = run_of(chat(1, [ASK], ANSWER, {"gen_ai.input.messages": json.dumps([ASK])[:30]}))
    assert (run.input, run.output) == (None, "Yes.")
    assert {"no_messages", "no_input"} <= gap_codes(run)
