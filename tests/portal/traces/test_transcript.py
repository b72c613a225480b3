import json

import pytest

from tests.portal.traces.spans import agent, asks, kind, model, result, run_of, tool, turn


def spoken(run):
    return [(message.role, message.content, message.earlier) for message in run.messages]


def test_history_is_marked_as_earlier():
    assert spoken(run_of(*turn(1, "And now?", "No.", history=[("In?", "Yes.")]))) == [
        ("user", "In?", True),
        ("assistant", "Yes.", True),
        ("user", "And now?", False),
        ("assistant", "No.", False),
    ]


def test_a_sub_agent_is_not_the_conversation():
    run = run_of(
        agent(1),
        model(2, [("user", "Sum it")], asks(("helper", {}, "a")), parent=1),
        tool(3, "helper", parent=1),
        model(4, [("user", "Add 1 and 2")], "3", parent=3),
    )
    assert (run.input, run.output, run.model_calls) == ("Sum it", None, 2)


def test_a_call_after_the_answer_is_not_the_conversation():
    run = run_of(*turn(1, "In?", "Yes."), model(3, [("user", "Write a title")], "Stock", parent=1))
    assert spoken(run) == [("user", "In?", False), ("assistant", "Yes.", False)]


def test_a_filled_template_gives_way_to_the_persons_words():
    run = run_of(agent(1, "In?"), model(2, [("user", "Context. " * 50 + "In?")], "Yes.", parent=1))
    assert (run.input, run.messages[0].content) == ("In?", "In?")


def test_an_observation_under_the_user_role_is_a_tool_result():
    run = run_of(
        model(1, [("user", "Year?")], "Action: clock"),
        model(2, [("user", "Year?"), ("assistant", "Action: clock"), ("user", "Observation: 2026")], "2026"),
    )
    assert run.input == "Year?"
    assert [message.role for message in run.messages] == ["user", "assistant", "tool", "assistant"]


def test_calls_that_hold_only_what_is_new_are_joined():
    run = run_of(model(1, [("user", "In?")], asks(("find", {}, "a"))), model(2, [result("2", "a")], "Yes."))
    assert [message.content for message in run.messages] == ["In?", None, "2", "Yes."]
    assert run.messages[1].requests[0].call_id == run.messages[2].call_id == "a"


@pytest.mark.parametrize(
    ("given", "gave"),
    [
        ({"question": "In?"}, {"answer": "Yes."}),
        ({"messages": [["user", "In?"]]}, {"messages": [{"type": "ai", "data": {"content": "Yes."}}]}),
        (
            [{"lc": 1, "id": ["langchain", "HumanMessage"], "kwargs": {"content": "In?"}}],
            {"choices": [{"message": {"role": "assistant", "content": [{"type": "text", "text": "Yes."}]}}]},
        ),
        ({"args": ["In?"], "kwargs": {}}, {"response": {"role": "assistant", "blocks": [{"text": "Yes."}]}}),
        ("In?", "Yes."),
    ],
)
def test_an_agents_own_input_and_output_are_unwrapped(given, gave):
    mime = {"input.mime_type": "application/json", "output.mime_type": "application/json"}
    run = run_of(agent(1, json.dumps(given), json.dumps(gave), attributes=mime))
    assert (run.input, run.output) == ("In?", "Yes.")


def test_data_of_no_known_shape_is_used_only_when_there_is_nothing_else():
    root = kind("CHAIN", 1, {"input.value": '{"order": 7}', "output.value": "Reply(ok=True)"})
    assert (run_of(root).input, run_of(root).output) == ('{"order": 7}', "Reply(ok=True)")
    run = run_of(root, model(2, [("user", "Order 7?")], "Sent.", parent=1))
    assert (run.input, run.output) == ("Order 7?", "Sent.")


def test_messages_lost_to_the_attribute_limit_come_from_the_request():
    whole = [
        {"role": role, "content": text} for role, text in [("user", "A"), ("assistant", "B"), ("user", "C")]
    ]
    cut = model(
        1, [("system", "Be brief"), ("user", "A")], "D", attributes={"input.value": json.dumps(whole)}
    )
    cut.dropped_attributes_count = 4
    assert [message.content for message in run_of(cut).messages] == ["Be brief", "A", "B", "C", "D"]
