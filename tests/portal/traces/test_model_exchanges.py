import json

from portal.traces.model_exchanges import ToolDefinition, model_exchanges, tool_definitions
from tests.portal.traces.spans import agent, asks, kind, model, span_id, stored, tool

SCHEMA = {"type": "object", "properties": {"title": {"type": "string"}}}


def test_the_offer_to_the_model_wins_and_tool_spans_fill_it_in():
    offered = {"type": "function", "function": {"name": "find", "parameters": SCHEMA}}
    described = {"tool.name": "find", "tool.description": "Finds.", "tool.parameters": '{"a": {}}'}
    spans = stored(
        kind("TOOL", 1, described),
        model(2, attributes={"llm.tools.0.tool.json_schema": json.dumps(offered)}),
        kind("TOOL", 3, {"tool.name": "lend", "tool.parameters": json.dumps(SCHEMA["properties"])}),
    )
    assert tool_definitions(spans) == [
        ToolDefinition("find", "Finds.", SCHEMA),
        ToolDefinition("lend", None, SCHEMA),
    ]


def test_exchanges_are_as_recorded_and_say_whose_they_are():
    offer = {"llm.invocation_parameters": '{"tools": [{"name": "find"}]}'}
    outer, inner = model_exchanges(
        stored(
            agent(1, "Hi"),
            model(2, [("user", "Template: Hi")], asks(("find", {"a": 1}, "c")), parent=1, attributes=offer),
            tool(3, "find", parent=1),
            model(4, [("user", "Sum up")], "Short", parent=3),
        )
    )
    assert (outer.span_id, outer.model, outer.tools, outer.top_level) == (
        span_id(2),
        "test-model",
        ["find"],
        True,
    )
    assert (outer.messages[0].content, outer.answer[0].requests[0].arguments) == ("Template: Hi", {"a": 1})
    assert (inner.answer[0].content, inner.tools, inner.top_level) == ("Short", None, False)
