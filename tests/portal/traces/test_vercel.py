import json

import pytest

from tests.portal.traces.spans import run_of, span


def operation(number, name, fields=None, **options):
    own = {f"ai.{key}": value for key, value in (fields or {}).items()}
    return span(number, {"ai.operationId": f"ai.{name}"} | own, **options)


def test_a_wrappers_tokens_count_only_for_calls_in_its_own_trace():
    wrapper = operation(1, "streamText", {"usage.inputTokens": 9})
    assert run_of(wrapper).input_tokens is None
    assert run_of(wrapper, operation(2, "streamText.doStream", parent=1)).input_tokens == 9


def test_an_object_is_the_answer_and_metadata_names_the_session_and_user():
    fields = {"prompt": '{"system": "Be brief", "prompt": "Hi"}', "response.object": '{"a": 1}'}
    fields |= {"telemetry.metadata.sessionId": "s", "telemetry.metadata.userId": 7}
    run = run_of(operation(1, "generateObject", fields))
    assert [message.content for message in run.messages] == ["Be brief", "Hi", '{"a": 1}']
    assert (run.session_id, run.user_id) == ("s", "7")


@pytest.mark.parametrize(
    ("arguments_key", "result", "error"),
    [
        ("args", {"result": "closed"}, None),
        ("input", {"output": {"type": "text", "value": "closed"}}, None),
        ("input", {"output": {"type": "error-text", "value": "closed"}}, "closed"),
    ],
)
def test_a_call_run_by_the_client_is_read_from_the_messages(arguments_key, result, error):
    asked = [{"toolCallId": "c", "toolName": "find", arguments_key: '{"a": 1}'}]
    given = [{"role": "tool", "content": [{"type": "tool-result", "toolCallId": "c", **result}]}]
    [call] = run_of(
        operation(1, "generateText.doGenerate", {"response.toolCalls": json.dumps(asked)}),
        operation(2, "generateText.doGenerate", {"prompt.messages": json.dumps(given)}),
    ).tool_calls
    assert (call.name, call.arguments, call.result, call.error) == ("find", {"a": 1}, "closed", error)


def test_calls_that_start_together_keep_the_order_asked():
    asked = [{"toolCallId": name, "toolName": name} for name in "ba"]
    run = run_of(
        operation(1, "generateText.doGenerate", {"response.toolCalls": json.dumps(asked)}),
        operation(2, "toolCall", {"toolCall.name": "a", "toolCall.id": "a"}, at=5),
        operation(3, "toolCall", {"toolCall.name": "b", "toolCall.id": "b"}, at=5),
    )
    assert run.tool_names == [call.name for call in run.tool_calls] == ["b", "a"]


def test_an_embedding_is_no_agent_activity():
    assert run_of(operation(1, "embed"), operation(2, "embed.doEmbed", parent=1)).tool_names is None
