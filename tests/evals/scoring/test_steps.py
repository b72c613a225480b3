from itertools import permutations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.evals.scoring.builders import call, held, run, summary, trajectory


def tools(names):
    return [{"tool": name} for name in names]


@pytest.mark.parametrize(
    ("called", "exact", "in_order", "any_order"),
    [
        ("ab", True, True, True),
        ("abc", False, True, True),
        ("acb", False, True, True),
        ("ba", False, False, True),
        ("a", False, False, False),
        ("", False, False, False),
    ],
)
def test_each_match_on_summaries(called, exact, in_order, any_order):
    for match, expected in {"exact": exact, "in_order": in_order, "any_order": any_order}.items():
        scorer = trajectory(match=match, steps=tools("ab"))
        assert not scorer.reads()
        assert scorer([summary(tool_names=list(called))]).value == expected


def test_exactly_no_steps_means_no_calls():
    scorer = trajectory(match="exact", steps=[])
    assert scorer.config == {"match": "exact", "steps": []}
    assert (held(scorer, run()), held(scorer, run(call("a")))) == (True, False)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"to": {"id": 1.0, "name": "Ada"}, "note": "hi"}, True),
        ({"to": {"id": True}}, False),
        ({}, False),
        (None, None),
        ('{"to": {"i', None),
    ],
)
def test_arguments_are_a_subset(arguments, expected):
    scorer = trajectory(steps=[{"tool": "pay", "arguments": {"to": {"id": 1}}}])
    assert held(scorer, run(call("pay", arguments))) is expected


def test_by_turn_counts_runs_from_one():
    scorer = trajectory(steps=[{"tool": "ticket", "by_turn": 2}])
    assert held(scorer, run(), run(call("ticket"))) is True
    assert held(scorer, run(), run(), run(call("ticket"))) is False


def test_a_turn_without_agent_activity_leaves_open_only_what_it_could_change():
    blind = run(tool_names=None)
    assert held(trajectory(steps=tools("a")), blind, run(call("a"))) is True
    assert held(trajectory(steps=tools("a")), blind, run()) is None
    assert held(trajectory(steps=tools("a"), match="exact"), blind, run(call("a"))) is None
    assert held(trajectory(steps=[{"tool": "a", "by_turn": 1}]), run(), blind) is False


ARGUMENTS = st.dictionaries(st.sampled_from("xyz"), st.just(1))


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.lists(ARGUMENTS, min_size=1, max_size=4), st.lists(ARGUMENTS, max_size=6))
def test_any_order_agrees_with_trying_every_assignment(wanted, made):
    expected = any(
        all(step.items() <= given.items() for step, given in zip(wanted, order, strict=True))
        for order in permutations(made, len(wanted))
    )
    scorer = trajectory(match="any_order", steps=[{"tool": "a", "arguments": step} for step in wanted])
    assert held(scorer, run(*(call("a", given) for given in made))) is expected
