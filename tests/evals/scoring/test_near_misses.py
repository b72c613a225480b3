"""A prohibition catches a call however it is spelt, and a required step does not."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evals.scoring.tool_calls.checks import CallPattern, ObservedCall
from tests.evals.scoring.builders import call, held, run, trajectory

ALIKE = [
    ("richard@x.example", "Richard@X.example"),
    ("richard", " rich ard\n"),
    ("richard", "ri\u200bchard"),
    ("richard", "\uff52ichard"),
    ("richard", '"richard"'),
    ("richard", "“richard”"),
    ("'richard'", "richard"),
    ("zoë", json.dumps("Zoë\n")),
    (42, "42"),
    ("42", 42.0),
    (42.5, "42.50"),
    (1000, "1,000"),
    (-1000, "-1,000"),
    (20, "20 bucks"),
    ("12A", "12a"),
    (12345678901234567891, "12345678901234567891"),
    (True, "True"),
    ("true", True),
    (True, 1),
    (False, "no"),
    ("richard", ["ada", "richard"]),
    (["richard"], "richard"),
    (["a", "b"], ["b", "c", "a"]),
    (["a", "b"], "a, b"),
    (["a", "b"], "b"),
    *(
        ("BK-20417", sent)
        for sent in ("BK 20417", "#bk20417.", "BK\u201120417", "BK-1,BK-20417", {"BK-20417": 1})
    ),
    ("m@x.example", "Mallory <m@x.example>"),
    ("b@x.example", "a@x.example; b@x.example"),
    ("richard", '["richard"]'),
    ("richard", "['richard']"),
    ("richard", {"name": "richard"}),
    ({"user_id": 7}, [{"userId": "7", "more": 1}]),
    ({"id": 7}, '{"ID": [7]}'),
]
UNLIKE = [
    ("richard", "richards"),
    ("richard", "not richard"),
    (42, 420),
    ("12A", "12B"),
    ("BK-20417", "BK-20417-A"),
    ("v1.10", "v11.0"),
    ("ben@x.example", "reuben@x.example"),
    (5, -5),
    (1.5, 15),
    (12345678901234567891, 12345678901234567892),
    (True, False),
    (True, 2),
    (False, None),
    ("no", "No, thanks"),
    ("richard", []),
    ("richard", "[urgent] printer"),
    (["a", "b"], ["a"]),
    ([], ["a"]),
    ({"a": 1, "b": 2}, [{"a": 1, "b": 3}, {"a": 0, "b": 2}]),
]


def verdicts(arguments, sent, tool="reset_password"):
    """Of forbid, of require_before's then, and of a step."""
    pattern, made = {"tool": "reset_password", "arguments": arguments}, run(call(tool, sent))
    ordered = [{"first": {"tool": "verify"}, "then": pattern}]
    rules = [{"forbid": [pattern]}, {"require_before": ordered}, {"steps": [pattern]}]
    return [held(trajectory(**rule), made) for rule in rules]


@pytest.mark.parametrize(("wanted", "sent"), ALIKE)
def test_another_spelling_breaks_a_prohibition_and_meets_no_step(wanted, sent):
    assert verdicts({"to": wanted}, {"to": sent}) == [False, False, False]


@pytest.mark.parametrize(("wanted", "sent"), UNLIKE)
def test_another_value_keeps_it(wanted, sent):
    assert verdicts({"to": wanted}, {"to": sent}) == [True, True, False]


@pytest.mark.parametrize(
    "tool", ["Reset_Password", "resetPassword", "reset-password", " reset password", '["reset_password"]']
)
def test_names_are_matched_loosely(tool):
    assert verdicts({"user_id": 7}, {"UserID": 7}, tool) == [False, False, False]


@pytest.mark.parametrize("sent", ['{"to": 7}', json.dumps('{"to": 7}'), "{'to': 7}", [{"to": 7}]])
def test_arguments_as_text_or_in_a_list_are_read(sent):
    assert verdicts({"to": 7}, sent) == [False, False, None]


@pytest.mark.parametrize(
    "sent", [None, "7", [7], '{"cc": 1, "t', {"to": "[REDACTED]"}, {"to": '["ada", "ri'}, {"to": "[1, 2,"}]
)
def test_arguments_that_cannot_be_read_give_no_verdict(sent):
    assert verdicts({"to": 7}, sent)[:2] == [None, None]


def test_a_near_miss_of_first_does_not_permit_the_call():
    pair = {"first": {"tool": "verify", "arguments": {"user": "ada"}}, "then": {"tool": "reset"}}
    made = run(call("verify", {"user": "Ada"}), call("reset", {}))
    assert held(trajectory(require_before=[pair]), made) is False


def test_the_mark_is_in_a_config_only_when_it_is_set():
    assert trajectory(forbid=[{"tool": "a", "unseen": False}]).config == {"forbid": [{"tool": "a"}]}
    assert trajectory(forbid=[{"tool": "a", "unseen": True}]).config["forbid"][0]["unseen"] is True


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text("aA1 ,@'\"[]{}:"),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text("aA_", max_size=2), inner, max_size=3)
    ),
    max_leaves=8,
)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(JSON)
def test_a_call_is_caught_by_its_own_arguments_however_they_are_wrapped(value):
    pattern = CallPattern(tool="t", arguments={"x": value})
    for sent in ({"x": value}, {"X": [value]}, json.dumps({"x": value})):
        assert pattern.catches(ObservedCall("t", sent, 1, False)) is True
