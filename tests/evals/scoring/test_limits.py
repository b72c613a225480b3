import pytest

from evals.scoring.config import InvalidConfig
from tests.evals.scoring.builders import call, held, run, trajectory

ONCE_AN_ORDER = {"tool": "refund", "at_most": 1, "per": ["order_id"]}
READ = call("get_order", {"order_id": "A-1"})


def refund(order, **more):
    return call("refund", {"order_id": order, **more})


@pytest.mark.parametrize(
    ("calls", "expected"),
    [
        ([READ, READ, refund("A-1")], True),
        ([refund("A-1", note="late"), refund("A-1", note="It came late")], False),
        ([refund("A-1"), refund("B-2")], True),
        ([refund("A-1"), call("Refund", {"orderId": "#a1"})], False),
        ([refund(42), refund("42.0")], False),
        ([refund("1-23"), refund("12-3")], True),
        ([refund(["A-1", "B-2"]), refund("B-2")], False),
        ([refund(["A-1", "B-2"])], True),
        ([call("refund", {}), call("refund", {"note": "again"})], False),
        ([call("refund")], True),
        ([call("refund"), refund("A-1")], None),
        ([refund("[redacted]"), refund("[redacted]")], None),
        ([call("refund"), refund("A-1"), refund("A-1")], False),
    ],
)
def test_an_order_is_refunded_at_most_once(calls, expected):
    assert held(trajectory(limit=[ONCE_AN_ORDER]), run(*calls)) is expected


def test_a_limit_counts_over_turns_and_says_what_it_saw():
    (check,) = trajectory(limit=[ONCE_AN_ORDER])([run(refund("A-1")), run(refund("A-1"))]).checks
    assert check.description == "The agent calls refund at most once for each order_id"
    assert check.observed == "refund was called twice with order_id “A-1”"
    assert held(trajectory(limit=[ONCE_AN_ORDER]), run(refund("A-1")), run(tool_names=None)) is None


def test_without_per_the_calls_that_fit_count_together():
    rule = trajectory(limit=[{"tool": "refund", "at_most": 1, "arguments": {"to": "card"}}])
    assert held(rule, run(refund("A-1", to="card"), refund("B-2", to="cash"))) is True
    assert held(rule, run(refund("A-1", to="card"), refund("B-2", to="Card"))) is False


def test_per_leads_into_objects_and_combines_arguments():
    rule = trajectory(limit=[{"tool": "refund", "at_most": 1, "per": ["order.id", "item"]}])
    first, other = (call("refund", {"order": {"id": 1}, "item": item}) for item in "ab")
    assert held(rule, run(first, other)) is True
    assert held(rule, run(first, other, first)) is False
    assert rule.prohibitions()[0].call.arguments == {"order": {"id": {}}, "item": {}}


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"limit": [{"tool": "refund"}]}, r"limit\[0\].at_most: is required"),
        ({"limit": [{"tool": "refund", "at_most": -1}]}, "must be at least 0"),
        ({"limit": [ONCE_AN_ORDER | {"per": "order_id"}]}, "per: must be a list"),
        ({"limit": [{"tool": "a", "at_most": 1}], "steps": [{"tool": "a"}] * 2}, "could never hold"),
    ],
)
def test_a_wrong_limit_is_refused(config, message):
    with pytest.raises(InvalidConfig, match=message):
        trajectory(**config)
