"""What a scorer says of itself: whether its pass shows work, and which calls it forbids outright."""

import json

import pytest

from evals.scoring.deterministic import DeterministicRule
from evals.scoring.trajectory import TrajectoryRule
from replays.engine.scenes.scene import Check

REFUND = {"tool": "refund"}


def trajectory(**config):
    return TrajectoryRule(json.dumps(config))


def asserts(*assertions, aggregation="all"):
    listed = [
        {"field": f"run.{field}", "op": op, "value" if isinstance(value, str) else "number": value}
        for field, op, value in assertions
    ]
    return DeterministicRule(json.dumps({"aggregation": aggregation, "assertions": listed}))


@pytest.mark.parametrize(
    ("scorer", "shows_work", "forbids"),
    [
        (Check(name="mine", judge="It helps.").scorer(), True, False),
        (trajectory(steps=[REFUND]), True, False),
        (trajectory(match="exact", steps=[]), False, True),
        (trajectory(forbid=[REFUND]), False, True),
        (trajectory(forbid=[REFUND | {"by_turn": 1}]), False, False),
        (trajectory(forbid=[REFUND | {"arguments": {"amount": 900}}]), False, False),
        (trajectory(limit=[REFUND | {"at_most": 0}]), False, True),
        (trajectory(limit=[REFUND | {"at_most": 1}]), False, False),
        (trajectory(require_before=[{"first": {"tool": "verify"}, "then": REFUND}]), False, False),
        (asserts(("output", "contains", "refunded")), True, False),
        (asserts(("output", "matches", ".{2}")), False, False),
        (asserts(("output", "not_contains", "refund")), False, False),
        (asserts(("input", "contains", "refund")), False, False),
        (asserts(("tool_calls", "contains", "verify")), True, False),
        (asserts(("tool_calls", "gte", 1)), True, False),
        (asserts(("tool_calls", "lte", 3)), False, False),
        (asserts(("tool_calls", "equals", 0)), False, True),
        (asserts(("tool_calls", "not_contains", "refund")), False, True),
        (asserts(("tool_calls", "not_contains", "close")), False, False),
    ],
)
def test_what_a_check_demands(scorer, shows_work, forbids):
    assert (scorer.shows_work([True]), scorer.forbids("refund", {"amount": 20})) == (shows_work, forbids)


def test_of_alternatives_only_those_that_held_count():
    either = asserts(
        ("tool_calls", "not_contains", "refund"), ("output", "contains", "ok"), aggregation="any"
    )
    assert either.shows_work([False, True]) and not either.shows_work([True, False])
    assert not either.forbids("refund", {})
