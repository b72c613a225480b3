import pytest

from evals.scoring.scorer import Unscored
from tests.evals.scoring.builders import assertion, deterministic, held, summary

HOLDS = assertion("error_steps", "equals", 0)
FAILS = assertion("error_steps", "gt", 0)
UNKNOWN = assertion("output", "not_contains", "sorry")


@pytest.mark.parametrize(
    ("rule", "unrecorded"),
    [
        (UNKNOWN, {"output": None}),
        (assertion("total_tokens", "lte", 500), {"output_tokens": None}),
        (assertion("duration_ms", "lt", 9000), {"duration_ms": None}),
        (assertion("tool_calls", "lte", 3), {"tool_names": None}),
        (assertion("tool_calls", "not_contains", "refund"), {"tool_names": None}),
        (assertion("model_calls", "lte", 9), {"tool_names": None, "model_calls": 0}),
    ],
)
def test_one_unrecorded_turn_is_neither_a_pass_nor_a_zero(rule, unrecorded):
    scorer = deterministic(rule)
    assert scorer([summary()]).value == 1
    for runs in ([summary(**unrecorded)], [summary(), summary(**unrecorded)]):
        outcome = scorer(runs)
        assert outcome.code == "evidence_missing"
        assert rule["field"] in outcome.reason


@pytest.mark.parametrize(
    ("aggregation", "assertions", "expected"),
    [
        ("all", [FAILS, UNKNOWN], 0),
        ("all", [HOLDS, UNKNOWN], None),
        ("any", [HOLDS, UNKNOWN], 1),
        ("any", [FAILS, UNKNOWN], None),
        ("any", [FAILS, FAILS], 0),
        ("mean", [HOLDS, UNKNOWN], None),
        ("mean", [HOLDS, FAILS], 0.5),
    ],
)
def test_a_score_is_given_only_if_the_missing_part_could_not_change_it(aggregation, assertions, expected):
    outcome = deterministic(*assertions, aggregation=aggregation)([summary(output=None)])
    assert getattr(outcome, "value", None) == expected


def test_a_recorded_turn_can_decide_a_conversation():
    assert held(deterministic(UNKNOWN), summary(output=None), summary(output="so sorry")) is False


def test_no_runs_get_no_score():
    assert isinstance(deterministic(HOLDS)([]), Unscored)
