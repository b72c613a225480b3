import pytest

from evals.scoring.scorer import CheckOutcome, RunPart, Score
from portal.traces.run import RunStatus
from tests.evals.scoring.builders import assertion, call, deterministic, held, run, summary


def test_a_completion_rule_explains_its_score():
    scorer = deterministic(
        assertion("status", "equals", "AGENT_RUN_STATUS_COMPLETED"),
        {"field": "run.error_steps", "op": "lte", "number": 0},
    )
    assert RunPart.TOOL_CALLS not in scorer.reads()
    assert scorer([summary()]).value == 1
    assert scorer([summary(error_steps=2)]) == Score(
        0,
        (
            CheckOutcome("The status is completed", True, "completed"),
            CheckOutcome("The number of error steps is at most 0", False, "2"),
        ),
    )


@pytest.mark.parametrize(
    ("field", "op", "value", "expected"),
    [
        ("output", "contains", "VPN", True),
        ("output", "contains", "vpn", False),
        ("output", "not_contains", "VPN", False),
        ("output", "matches", r"(?i)\bvpn\b", True),
        ("output", "not_matches", "^VPN", True),
        ("input", "equals", "Is the VPN down?", True),
        ("total_tokens", "equals", "120", True),
        ("duration_ms", "lt", 1500, False),
        ("duration_ms", "gte", 1500, True),
        ("tool_calls", "gt", 1, True),
        ("tool_calls", "equals", 2, True),
        ("tool_calls", "contains", "check_status", True),
        ("tool_calls", "contains", "check", False),
        ("tool_calls", "matches", "^check", True),
        ("tool_calls", "exists", None, True),
        ("user_id", "exists", None, False),
        ("user_id", "not_exists", None, True),
    ],
)
def test_ops_on_a_run(field, op, value, expected):
    subject = summary(tool_names=["search", "check_status"])
    assert held(deterministic(assertion(field, op, value)), subject) is expected


@pytest.mark.parametrize(
    ("recorded", "op", "value", "expected"),
    [
        ("1.0", "equals", 1, True),
        (1.0, "equals", "1", True),
        ("1.10", "equals", "1.1", False),
        ("0.75", "gt", 0.5, True),
        (str(2**63 - 1), "equals", 2**63 - 2, False),
        ("high", "gt", 0.5, None),
        (float("nan"), "lte", 1, None),
        (True, "equals", 1, False),
        ("True", "equals", True, True),
        (False, "exists", None, True),
        (["beta", "eu"], "contains", "eu", True),
    ],
)
def test_attributes_compare_by_meaning(recorded, op, value, expected):
    scorer = deterministic(assertion("attributes.app.reward", op, value))
    assert held(scorer, summary(attributes={"app.reward": recorded})) is expected


@pytest.mark.parametrize(
    ("field", "op", "value"),
    [
        ("status", "equals", "AGENT_RUN_STATUS_FAILED"),
        ("total_tokens", "equals", 240),
        ("turns", "equals", 2),
        ("output", "contains", "Sorry"),
        ("feedback", "equals", "negative"),
        ("attributes.plan", "equals", "pro"),
        ("user_id", "equals", "ada"),
    ],
)
def test_fields_of_a_conversation(field, op, value):
    first = summary(
        status=RunStatus.FAILED,
        output="Sorry",
        sentiment="negative",
        user_id="ada",
        attributes={"plan": "free"},
    )
    second = summary(sentiment="positive", attributes={"plan": "pro"})
    assert held(deterministic(assertion(field, op, value)), first, second) is True


def test_tool_errors_are_read_from_full_runs():
    scorer = deterministic(assertion("tool_errors", "equals", 1))
    assert scorer.reads() == {RunPart.TOOL_CALLS}
    assert held(scorer, run(call("a"), call("b", error="timeout"))) is True
    assert held(scorer, run(call("a", result=None))) is None


def test_what_was_observed_is_short_storable_and_shows_the_match():
    answer = "好" * 5000 + "\x00\ud800 needle " + "x" * 5000
    [check] = deterministic(assertion("output", "matches", "need+le"))([summary(output=answer)]).checks
    assert "needle" in check.observed
    assert len(check.observed) < 100
    assert check.observed.isprintable()
