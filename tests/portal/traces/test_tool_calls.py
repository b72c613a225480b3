import pytest

from tests.portal.traces.spans import agent, asks, gap_codes, model, result, run_of, span, tool

ASK = ("user", "Find them")


def test_an_empty_result_is_a_result_and_an_unrecorded_one_is_none():
    run = run_of(tool(1, "a", {}, ""), tool(2, "b", {}))
    assert [call.result for call in run.tool_calls] == ["", None]
    assert "no_tool_result" in gap_codes(run)


def test_without_tool_spans_requests_are_paired_although_ids_repeat():
    first, second = asks(("find", {"n": 1}, "call_0")), asks(("find", {"n": 2}, "call_0"))
    run = run_of(
        model(1, [ASK], first),
        model(2, [ASK, first, result("one", "call_0")], second),
        model(3, [ASK, first, result("one", "call_0"), second, result("two", "call_0")], "Done"),
    )
    assert [(call.arguments, call.result, call.span_id) for call in run.tool_calls] == [
        ({"n": 1}, "one", None),
        ({"n": 2}, "two", None),
    ]
    assert run.tool_names == ["find", "find"]


def test_a_result_without_an_id_is_not_guessed_at():
    both = asks(("find", {"n": 1}, None), ("find", {"n": 2}, None))
    run = run_of(model(1, [ASK], both), model(2, [ASK, both, result("one of them")], "Done"))
    assert [call.result for call in run.tool_calls] == [None, None]


def test_spans_without_ids_find_their_request_by_arguments():
    both = asks(("find", {"n": 1}, "a"), ("find", {"n": 2}, "b"))
    run = run_of(
        model(1, [ASK], both),
        tool(2, "find", {"n": 2}),
        tool(3, "find", {"n": 1}),
        model(4, [ASK, both, result("one", "a"), result("two", "b")], "Done"),
    )
    assert [(call.call_id, call.result) for call in run.tool_calls] == [("b", "two"), ("a", "one")]


def test_a_bare_argument_gets_its_name_from_the_request():
    run = run_of(model(1, [ASK], asks(("find", {"title": "Moth"}, None))), tool(2, "find", "Moth", "0"))
    assert (run.tool_calls[0].arguments, run.tool_calls[0].result) == ({"title": "Moth"}, "0")


@pytest.mark.parametrize(
    "output",
    [
        {"copies": 2},
        {"type": "tool", "data": {"content": '{"copies": 2}', "tool_call_id": "a"}},
        {"content": '{"copies": 2}', "tool_name": "find", "raw_input": {}},
    ],
)
def test_framework_wrappers_are_taken_off(output):
    [call] = run_of(tool(1, "find", {"args": [], "kwargs": {"n": 1}}, output)).tool_calls
    assert (call.arguments, call.result) == ({"n": 1}, {"copies": 2})


def test_a_call_recorded_twice_counts_once():
    assert run_of(tool(1, "find"), tool(2, "find", parent=1), tool(3, "other", parent=2)).tool_names == [
        "find",
        "other",
    ]


def test_no_calls_is_known_only_when_there_is_an_agent():
    assert (run_of(agent(1)).tool_names, run_of(span(1)).tool_names) == ([], None)
