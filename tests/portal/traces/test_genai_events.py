import json

from tests.portal.traces.spans import gap_codes, run_of, said, span

CHAT = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "m"}
USE = {"toolUse": {"toolUseId": "t1", "name": "find", "input": {"title": "Emma"}}}
RESULT = {"toolResult": {"toolUseId": "t1", "status": "success", "content": [{"text": "shelf 4"}]}}
ASKED = ("gen_ai.user.message", {"content": json.dumps([{"text": "Where is Emma?"}])})


def choice(message):
    return "gen_ai.choice", {"message": message if isinstance(message, str) else json.dumps(message)}


def strands_tool(number, content, status, **options):
    attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "find"}
    events = [("gen_ai.tool.message", {"content": '{"title": "Emma"}', "id": "t1"}), choice(content)]
    return span(number, attributes | {"gen_ai.tool.status": status}, events=events, **options)


def test_a_strands_turn_has_its_answer_once_and_not_the_agents_running_total():
    usage = {"gen_ai.usage.prompt_tokens": 10}
    later = [
        ASKED,
        ("gen_ai.assistant.message", {"content": json.dumps([USE])}),
        ("gen_ai.tool.message", {"content": json.dumps([RESULT])}),
        choice([{"text": "On shelf 4."}]),
    ]
    agent = {"gen_ai.operation.name": "invoke_agent", "gen_ai.usage.input_tokens": 999}
    run = run_of(
        span(1, agent, ms=50, events=[ASKED, choice("On shelf 4.\n")]),
        span(2, CHAT | usage, parent=1, events=[ASKED, choice([USE])]),
        strands_tool(3, [{"text": "shelf 4"}], "success", parent=1),
        span(4, CHAT | usage, parent=1, events=later),
    )
    assert said(run) == [
        ("user", "Where is Emma?"),
        ("assistant", None),
        ("tool", "shelf 4"),
        ("assistant", "On shelf 4."),
    ]
    [call] = run.tool_calls
    assert (call.arguments, call.result, call.call_id, call.error) == (
        {"title": "Emma"},
        "shelf 4",
        "t1",
        None,
    )
    assert (run.model_calls, run.input_tokens, run.output_tokens) == (2, 20, None)


def test_a_tool_status_of_error_is_an_error():
    run = run_of(strands_tool(1, [{"json": {"why": "closed"}}], "error"))
    assert (run.tool_calls[0].error, run.error_steps) == ('{"why": "closed"}', 1)


def test_calls_in_openais_shape_are_paired_by_the_tool_events_id():
    calls = [{"id": "c", "function": {"name": "find", "arguments": "{}"}}]
    run = run_of(
        span(1, CHAT, events=[ASKED, choice({"tool_calls": calls})]),
        span(2, CHAT, events=[("gen_ai.tool.message", {"id": "c", "content": '[{"type": "novel"}]'})]),
    )
    assert [(call.name, call.result) for call in run.tool_calls] == [("find", [{"type": "novel"}])]


def test_the_oldest_form_needs_no_operation_name():
    events = [
        ("gen_ai.content.prompt", {"gen_ai.prompt": '[{"role": "user", "content": "Hi"}]'}),
        ("gen_ai.content.completion", {"gen_ai.completion": '[{"role": "assistant", "content": "Hello"}]'}),
    ]
    run = run_of(span(1, {"gen_ai.request.model": "m"}, events=events))
    assert (run.input, run.output, run.model_calls) == ("Hi", "Hello", 1)


def test_a_question_that_is_json_stays_text_and_only_the_first_choice_answers():
    run = run_of(
        span(1, CHAT, events=[("gen_ai.user.message", {"content": "[1, 2]"}), choice("3"), choice("4")])
    )
    assert said(run) == [("user", "[1, 2]"), ("assistant", "3")]


def test_events_kept_in_a_body_or_listed_in_an_attribute():
    body = ("gen_ai.user.message", {"gen_ai.event.content": '{"content": "Hi"}'})
    listed = {"gen_ai.system": "x", "events": '[{"event.name": "gen_ai.user.message", "content": "Hi"}]'}
    assert run_of(span(1, CHAT, events=[body])).input == run_of(span(1, CHAT | listed)).input == "Hi"


def test_dropped_events_and_a_missing_answer_are_reported():
    cut = span(1, CHAT, events=[ASKED])
    cut.dropped_events_count = 2
    gaps = {"dropped_attributes", "no_model_answer"}
    assert gap_codes(run_of(cut)) >= gaps
    assert not gap_codes(run_of(span(1, CHAT, events=[ASKED, choice("Here.")]))) & gaps
