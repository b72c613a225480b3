"""Real frameworks' traces of one scripted conversation."""

import pytest

from portal.traces.fragments import split_by_trace
from portal.traces.model_exchanges import model_exchanges, tool_definitions
from portal.traces.otlp import decode_protobuf
from tests.portal.traces.expectations import DATA
from tests.portal.traces.spans import gap_codes
from tests.support.trace_files import inspect_files


@pytest.fixture(
    params=["google-adk", "langchain-langfuse", "langchain-openllmetry", "pydantic-ai", "vercel-ai"]
)
def path(request):
    return DATA / "recorded" / f"{request.param}.otlp.binpb"


def turns(found):
    """OpenLLMetry also traces the making of the agent."""
    return [run for run in found.runs if "no_agent_activity" not in gap_codes(run)]


def test_the_runs_are_what_was_scripted(path):
    found = inspect_files([path])
    first, second = runs = turns(found)
    assert [(r.input, r.output, r.model_calls, r.input_tokens, r.output_tokens) for r in runs] == [
        ("Are Emma and Dune in?", "Emma is in. Dune is out.", 2, 110, 21),
        ("When is Dune back?", "It is due on 3 May.", 1, 90, 7),
    ]
    # Calls that run in threads start in any order.
    calls = sorted(first.tool_calls, key=lambda call: call.call_id)
    assert [(call.name, call.arguments, call.result, call.call_id) for call in calls] == [
        ("find_book", {"title": "Emma"}, {"title": "Emma", "available": True}, "call_1"),
        ("find_book", {"title": "Dune"}, {"title": "Dune", "available": False}, "call_2"),
    ]
    assert second.tool_calls == []
    assert [message.earlier for message in second.messages] == [False, *[True] * 5, False, False]
    assert found.conversations[first.run_id] == found.conversations[second.run_id]
    assert gap_codes(first) | gap_codes(second) <= {"no_session_id"}


def test_the_tools_and_exchanges_are_what_was_scripted(path):
    fragments = split_by_trace(decode_protobuf(path.read_bytes())).fragments
    spans = fragments[turns(inspect_files([path]))[0].run_id].spans()
    [tool] = tool_definitions(spans)
    assert (tool.name, tool.description) == ("find_book", "Look a book up by its title.")
    assert tool.parameters["properties"]["title"]["type"] == "string"
    asking, answering = model_exchanges(spans)
    instructions, question = (message.content for message in asking.messages)
    assert instructions.startswith("You work at a library.")
    assert question == "Are Emma and Dune in?"
    assert [request.call_id for request in asking.answer[0].requests] == ["call_1", "call_2"]
    assert [message.call_id for message in answering.messages if message.role == "tool"] == [
        "call_1",
        "call_2",
    ]
    assert (answering.model, answering.tools) == ("scripted-1", ["find_book"])
