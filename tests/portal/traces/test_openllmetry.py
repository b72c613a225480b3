import json

from portal.traces.model_exchanges import ToolDefinition, tool_definitions
from tests.portal.traces.spans import run_of, said, span, stored


def entity(number, kind, given, made, **options):
    attributes = {
        "traceloop.span.kind": kind,
        "traceloop.entity.name": "find",
        "traceloop.entity.input": json.dumps(given),
        "traceloop.entity.output": json.dumps(made),
    }
    return span(number, attributes, **options)


def chat(number, fields, **options):
    return span(number, {"llm.request.type": "chat"} | fields, **options)


def test_indexed_messages_are_read_in_numeric_order():
    fields = {"gen_ai.completion.0.content": "Done", "gen_ai.prompt.prompt_filter_results": "[]"}
    for index in range(11):
        fields[f"gen_ai.prompt.{index}.role"] = "assistant" if index % 2 else "user"
        fields[f"gen_ai.prompt.{index}.content"] = str(index)
    assert [text for _, text in said(run_of(chat(1, fields)))] == [*map(str, range(11)), "Done"]


def test_a_message_with_calls_is_the_assistants_and_parts_are_unpacked():
    fields = {
        "gen_ai.prompt.0.role": "user",
        "gen_ai.prompt.0.content": '[{"type": "text", "text": "Hi"}]',
        "gen_ai.prompt.1.role": "unknown",
        "gen_ai.prompt.1.tool_calls.0.name": "find",
    }
    assert said(run_of(chat(1, fields))) == [("user", "Hi"), ("assistant", None)]


def test_langchains_and_the_decorators_wrappers_come_off():
    run = run_of(
        entity(1, "workflow", {"inputs": {"input": "Hi"}, "kwargs": {}}, {"outputs": "Bye", "kwargs": {}}),
        entity(
            2,
            "tool",
            {"input_str": "x", "inputs": {"a": 1}, "kwargs": {}},
            {"output": 3, "kwargs": {}},
            parent=1,
        ),
        entity(3, "tool", {"args": [], "kwargs": {"a": 2}}, {"output": "its own"}, parent=1),
    )
    assert (run.input, run.output) == ("Hi", "Bye")
    assert [(call.name, call.arguments, call.result) for call in run.tool_calls] == [
        ("find", {"a": 1}, 3),
        ("find", {"a": 2}, {"output": "its own"}),
    ]


def test_association_properties_give_the_session_the_user_and_attributes():
    properties = {"session_id": "s", "user_id": "u", "ls_provider": "openai"}
    run = run_of(chat(1, {f"traceloop.association.properties.{k}": v for k, v in properties.items()}))
    assert (run.session_id, run.user_id, run.attributes) == ("s", "u", {"session_id": "s", "user_id": "u"})


def test_an_embedding_is_no_model_call():
    run = run_of(span(1, {"llm.request.type": "embedding", "gen_ai.usage.prompt_tokens": 5}))
    assert (run.model_calls, run.input_tokens) == (0, None)


def test_functions_are_tool_definitions():
    fields = {"name": "find", "description": "Finds.", "parameters": '{"type": "object"}'}
    spans = stored(chat(1, {f"llm.request.functions.0.{key}": value for key, value in fields.items()}))
    assert tool_definitions(spans) == [ToolDefinition("find", "Finds.", {"type": "object"})]
