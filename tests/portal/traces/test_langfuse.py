import json

import pytest

from portal.traces.model_exchanges import tool_definitions
from tests.portal.traces.spans import run_of, said, span, stored

HI = {"role": "user", "content": "Hi"}
ASKS = {"role": "assistant", "additional_kwargs": {"tool_calls": [{"id": "c", "function": {"name": "find"}}]}}


def observation(number, kind, given=None, made=None, *, original=None, fields=None, **options):
    values = {"input": given, "output": made} | (fields or {})
    own = {key: json.dumps(v) if isinstance(v, dict | list) else v for key, v in values.items()}
    attributes = {f"langfuse.observation.{key}": value for key, value in (own | {"type": kind}).items()}
    return span(number, attributes | (original or {}), **options)


def test_a_plain_span_is_a_tool_call_only_once_a_model_asked_for_it():
    run = run_of(
        observation(1, "span", "Hi", name="find", ms=20),
        observation(2, "span", {"too": "early"}, name="find", parent=1),
        observation(3, "generation", [HI], ASKS, parent=1),
        observation(4, "span", {"graph": "state"}, name="find", parent=1),
        observation(5, "span", {"title": "Emma"}, "shelf 4", name="find", parent=4),
        observation(6, "span", {"a": 1}, name="route", parent=1),
    )
    assert [(c.arguments, c.result, c.call_id) for c in run.tool_calls] == [
        ({"title": "Emma"}, "shelf 4", "c")
    ]


def test_tools_listed_among_the_messages_are_definitions():
    offered = {"role": "tool", "content": {"type": "function", "function": {"name": "find"}}}
    generation = observation(1, "generation", [HI, offered], "Hello")
    assert said(run_of(generation)) == [("user", "Hi"), ("assistant", "Hello")]
    assert [tool.name for tool in tool_definitions(stored(generation))] == ["find"]


@pytest.mark.parametrize("answer", [{"verdict": "yes"}, ["a", "b"], [{"title": "Emma"}]])
def test_a_structured_answer_is_kept_whole(answer):
    assert json.loads(run_of(observation(1, "generation", [HI], answer)).output) == answer


def test_an_answer_in_content_blocks_is_read():
    assert run_of(observation(1, "generation", [HI], [{"type": "text", "text": "Hello"}])).output == "Hello"


@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        ({"input": 10, "input_cache_read": 90, "output": 5, "output_reasoning": 2, "total": 107}, (100, 7)),
        ({"input": 100, "input_cache_read": 90, "output": 7, "total": 107}, (100, 7)),
        ({"prompt_tokens": 3, "completion_tokens": 4}, (3, 4)),
        ({"total": 9}, (None, None)),
    ],
)
def test_token_details_count_once(usage, expected):
    run = run_of(observation(1, "generation", fields={"usage_details": usage}))
    assert (run.input_tokens, run.output_tokens) == expected


def test_the_original_dialect_decides_the_kind_and_langfuse_supplies_the_content():
    tool = {"gen_ai.tool.name": "find", "gen_ai.tool.call.id": "c"}
    run = run_of(
        observation(1, "generation", "Hi", "Hello", original={"ai.operationId": "ai.generateText"}),
        observation(2, "span", {"a": 1}, '"ok"', original=tool, parent=1),
    )
    assert (run.model_calls, run.input, run.output) == (0, "Hi", "Hello")
    assert [(c.name, c.arguments, c.result, c.call_id) for c in run.tool_calls] == [
        ("find", {"a": 1}, "ok", "c")
    ]


def test_the_level_error_is_an_error():
    run = run_of(observation(1, "tool", fields={"level": "ERROR", "status_message": "Closed"}))
    assert run.tool_calls[0].error == "Closed"


def test_a_retrievers_output_is_its_documents():
    run = run_of(observation(1, "retriever", "Emma", [{"page_content": "A novel."}]))
    assert run.steps[0].documents == ["A novel."]
