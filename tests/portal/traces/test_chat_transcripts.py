import json

import pytest

from portal.traces.build import build_run
from portal.traces.containers.transcripts import is_transcript, transcript_request
from portal.traces.fragments import split_by_trace
from portal.traces.model_exchanges import model_exchanges, tool_definitions
from tests.portal.traces.expectations import check_storable
from tests.portal.traces.spans import gap_codes, said


def read(record):
    [(run_id, fragment)] = split_by_trace(transcript_request(record, "messages")).fragments.items()
    return build_run(run_id, fragment.spans()), fragment.spans()


def says(role, content):
    return {"role": role, "content": content}


def asks(*names, call_id="same"):
    calls = [{"id": call_id, "function": {"name": name, "arguments": "{}"}} for name in names]
    return {"role": "assistant", "tool_calls": calls}


def gives(content):
    return {"role": "tool", "tool_call_id": "same", "content": content}


TALK = [says("user", "Hi"), says("assistant", "Hello"), says("user", "Go"), says("assistant", "Gone")]


def test_a_transcript_is_one_whole_run_with_nothing_invented():
    run, _ = read({"messages": [*TALK, says("user", "Thanks")], "reward": 1.0, "ok": True, "info": {"a": 1}})
    assert (run.input, run.output, run.model_calls, len(run.messages)) == ("Hi", "Gone", 2, 5)
    assert not any(message.earlier for message in run.messages)
    assert (run.thread, run.occurred_at, run.duration_ms, run.input_tokens) == (None, None, None, None)
    assert (run.attributes, gap_codes(run)) == ({"reward": 1.0, "ok": True}, {"transcript_only"})


def test_the_id_follows_the_content_and_not_the_order_of_keys():
    records = [{"messages": TALK, "trial": 1}, {"trial": 1, "messages": TALK}, {"messages": TALK, "trial": 2}]
    first, same, other = (read(record)[0].run_id for record in records)
    assert first == same != other


def test_a_result_goes_to_the_latest_unanswered_call_of_its_id():
    run, _ = read([TALK[0], asks("lost"), asks("a"), gives("1"), asks("b", "c"), gives("2"), gives("3")])
    assert [(c.name, c.result) for c in run.tool_calls] == [
        ("lost", None),
        ("a", "1"),
        ("b", "2"),
        ("c", "3"),
    ]
    assert run.tool_names == ["lost", "a", "b", "c"]


@pytest.mark.parametrize("system", ["Be brief", [{"type": "text", "text": "Be brief"}]])
def test_anthropics_shapes(system):
    use = {"type": "tool_use", "id": "t", "name": "find", "input": {"a": 1}}
    result = {"type": "tool_result", "tool_use_id": "t", "is_error": True}
    result["content"] = [{"type": "text", "text": "Closed"}]
    messages = [TALK[0], says("assistant", [use]), says("user", [result]), says("assistant", "Sorry")]
    run, spans = read(
        {"system": system, "messages": messages, "tools": [{"name": "find", "input_schema": {}}]}
    )
    assert said(run)[::3] == [("system", "Be brief"), ("tool", "Closed")]
    assert [(call.arguments, call.error) for call in run.tool_calls] == [({"a": 1}, "Closed")]
    assert [(tool.name, tool.parameters) for tool in tool_definitions(spans)] == [("find", {})]
    assert [(len(each.messages), each.answer[0].content, each.tools) for each in model_exchanges(spans)] == [
        (2, None, ["find"]),
        (4, "Sorry", ["find"]),
    ]


def test_the_older_function_call_is_a_tool_call():
    call = {"role": "assistant", "function_call": {"name": "find", "arguments": "{}"}}
    run, _ = read([TALK[0], call, says("function", "shelf 4")])
    assert [(call.name, call.result) for call in run.tool_calls] == [("find", "shelf 4")]


def test_size_grows_with_length_and_not_its_square():
    short, long = (transcript_request(TALK * times, "messages").ByteSize() for times in (10, 100))
    assert long < short * 11


def test_odd_values_are_stored():
    run, _ = read({"messages": [says("user", "a\ud800\0")], "big": 10**30, "nan": float("nan"), "\ud800": ""})
    check_storable(run)
    assert run.attributes["big"] == str(10**30)


@pytest.mark.parametrize(
    "record",
    [None, [], ["user", "hi"], {"messages": "hi"}, {"traj": TALK}, [{"role": "admin", "content": "x"}]],
)
def test_other_records_are_no_transcripts(record):
    assert not is_transcript(record, "messages")
    assert is_transcript(TALK, "messages")


USE = {"type": "tool_use", "id": "same", "name": "find", "input": {}}
CALL = asks("find")["tool_calls"][0]


@pytest.mark.parametrize("role", ["bot", " Assistant ", "AI", "MODEL", "Aria", "support-agent", "", None, 7])
@pytest.mark.parametrize(
    "asking",
    [
        {"tool_calls": [CALL]},
        {"tool_calls": json.dumps([CALL])},
        {"tool_calls": CALL},
        {"toolCalls": [{"toolCallId": "same", "toolName": "find", "args": {}}]},
        {"function_call": {"name": "find", "arguments": "{}"}},
        {"additional_kwargs": {"tool_calls": [CALL]}},
        {"content": [USE]},
        {"content": USE},
        {"content": [USE | {"type": "mcp_tool_use"}]},
        {"content": [{"toolUse": {"toolUseId": "same", "name": "find", "input": {}}}]},
        {"parts": [{"functionCall": {"name": "find", "args": {}}}]},
        {"type": "custom_tool_call", "call_id": "same", "name": "find", "input": "{}"},
    ],
)
def test_calls_and_the_answer_survive_any_name_for_the_agent(role, asking):
    named = {} if role is None else {"role": role}
    run, _ = read([TALK[0], named | asking, gives("shelf 4"), named | {"content": "On shelf 4"}])
    assert [(call.name, call.arguments, call.result) for call in run.tool_calls] == [("find", {}, "shelf 4")]
    assert (run.tool_names, run.input, run.output) == (["find"], "Hi", "On shelf 4")
    assert gap_codes(run) == {"transcript_only"}


@pytest.mark.parametrize("role", ["user", "system"])
def test_a_call_under_another_partys_role_is_still_a_call(role):
    run, _ = read([TALK[0], asks("find") | {"role": role}, gives("1")])
    assert run.tool_names == [call.name for call in run.tool_calls] == ["find"]


@pytest.mark.parametrize(
    "part",
    [
        {"type": "tool-find", "toolCallId": "c", "state": "output-available", "input": {}, "output": "4"},
        {"type": "tool-invocation", "toolInvocation": {"toolCallId": "c", "toolName": "find", "result": "4"}},
        {"type": "mcp_call", "id": "c", "name": "find", "arguments": "{}", "output": "4", "error": None},
    ],
)
def test_a_part_may_hold_a_call_with_its_result(part):
    run, _ = read([TALK[0], {"role": "Aria", "parts": [part, {"type": "text", "text": "On 4"}]}])
    assert run.output == "On 4"
    assert [(call.name, call.result, call.error) for call in run.tool_calls] == [("find", "4", None)]


def test_the_other_of_two_parties_is_known():
    run, _ = read([says("user", "Hi"), says("Aria", "Hello")])
    assert (run.input, run.output) == ("Hi", "Hello")
    talk = [
        says("Bob", "Hi"),
        asks("find") | {"role": "Aria"},
        gives("1") | {"role": "api"},
        says("aria", "1"),
    ]
    assert is_transcript(talk, "messages")
    assert [role for role, _ in said(read(talk)[0])] == ["user", "assistant", "tool", "assistant"]


@pytest.mark.parametrize(
    "talk",
    [
        [says("user", "Hi"), says("Aria", "Hello"), says("Moderator", "Closed")],
        [says("context", "A shop"), says("user", "Hi")],
        [says("user", "Hi"), asks("find"), gives("1"), says("Supervisor", "Hello")],
    ],
)
def test_words_of_an_uncertain_speaker_are_no_answer_and_are_reported(talk):
    run, _ = read(talk)
    assert run.output is None
    assert "unknown_speaker" in gap_codes(run)


def test_a_call_that_names_no_tool_is_reported():
    run, _ = read([TALK[0], {"role": "bot", "tool_calls": [{"action": "find"}, CALL]}])
    assert run.tool_names == ["find"]
    assert "unread_tool_call" in gap_codes(run)


@pytest.mark.parametrize(
    "mark", [{"status": "error"}, {"is_error": True}, {"isError": True}, {"error": "No"}]
)
def test_a_tool_message_may_be_marked_as_an_error(mark):
    run, _ = read([TALK[0], asks("find"), gives("Closed") | mark])
    assert run.tool_calls[0].error == "Closed"
