import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evals.scoring.config import InvalidConfig
from evals.scoring.fields import FIELDS, OPS
from evals.scoring.kinds import build_scorer
from tests.evals.scoring.builders import assertion, deterministic, run, trajectory


def refusal(build, *args, **kwargs):
    with pytest.raises(InvalidConfig) as refused:
        build(*args, **kwargs)
    return refused.value.message


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("{", "config_json: is not valid JSON at line 1, column 2"),
        ("[]", "config_json: must be a JSON object"),
        ("{}", "assertions: is required"),
        ('{"assertions": []}', "assertions: is empty"),
        ('{"asertions": []}', "Did you mean assertions?"),
        ('{"aggregation": "men", "assertions": []}', "Did you mean mean?"),
        ('{"assertions": [{"op": "lt", "op": "gt"}]}', "assertions[0].op: is given more than once"),
        ('{"assertions": [{"number": NaN}]}', "assertions[0].number: must be a finite number"),
        ('{"assertions": [{"number": 1e999}]}', "must be a finite number"),
        ('{"assertions": [{"value": "\\u0000"}]}', "assertions[0].value: holds a NUL"),
        ('{"\\ud800": 1}', "lone surrogate"),
        pytest.param("9" * 5000, "too many digits", id="digits"),
        pytest.param("[" * 20 + "]" * 20, "nested more than 16", id="deep"),
        pytest.param("[" * 60_000, "nested more than 16", id="bottomless"),
        pytest.param(" " * 70_000, "longer than 65,536", id="long"),
    ],
)
def test_malformed_text(text, expected):
    assert expected in refusal(build_scorer, "EVALUATOR_KIND_DETERMINISTIC", text)


@pytest.mark.parametrize(
    ("bad", "place", "expected"),
    [
        (assertion("eror_steps", "lte", 0), ".field", "Did you mean run.error_steps?"),
        (assertion("output", "contain", "a"), ".op", "Did you mean contains?"),
        (assertion("output", "lt", 3), ".op", "does not fit run.output"),
        (assertion("status", "exists"), ".op", "every run has"),
        (assertion("status", "equals", "failed"), ".value", "Did you mean AGENT_RUN_STATUS_FAILED?"),
        (assertion("error_steps", "lte"), "", "needs a number"),
        (assertion("error_steps", "lte", 0) | {"number": 0}, "", "both"),
        (assertion("error_steps", "lte", True), ".value", "needs a number"),
        (assertion("error_steps", "gte", 0), ".value", "could never fail"),
        (assertion("error_steps", "lt", 0), ".value", "could never hold"),
        (assertion("error_steps", "equals", 1.5), ".value", "could never hold"),
        (assertion("tool_calls", "equals", "search"), ".value", "use contains"),
        (assertion("output", "exists", "a"), ".value", "takes no value"),
        (assertion("output", "contains", ""), ".value", "must not be empty"),
        (assertion("output", "contains", ["a"]), ".value", "must be text"),
        (assertion("output", "matches", "(?=a)"), ".value", "not a valid RE2 pattern"),
        (assertion("output", "matches", "yes|"), ".value", "matches any text"),
        (assertion("output", "contains") | {"vaule": "a"}, "", "Did you mean value?"),
    ],
)
def test_bad_assertions(bad, place, expected, capfd):
    message = refusal(deterministic, assertion("output", "exists"), bad)
    assert message.startswith(f"assertions[1]{place}: ")
    assert expected in message
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({}, "checks nothing"),
        ({"steps": [], "grounded_arguments": False}, "checks nothing"),
        ({"match": "exact"}, "checks nothing"),
        ({"match": "inorder"}, "Did you mean in_order?"),
        ({"steps": [{"tool": "a", "args": {}}]}, "Did you mean arguments?"),
        ({"steps": ["a"]}, "steps[0]: must be a JSON object"),
        ({"steps": [{"tool": "a", "by_turn": 0}]}, "steps[0].by_turn: must be at least 1"),
        ({"forbid": [{"tool": "a"}] * 51}, "the limit is 50"),
        ({"max_repeats": 0}, "max_repeats: must be at least 1"),
        ({"steps": [{"tool": "a", "by_turn": 1}], "forbid": [{"tool": "a"}]}, "could never hold"),
        ({"require_before": [{"first": {"tool": "a"}, "then": {"tool": "a"}}]}, "none could come first"),
        ({"grounded_arguments": "yes"}, "must be true, false or"),
        ({"grounded_arguments": {"ignore": ["*"]}}, "grounded_arguments.ignore[0]"),
    ],
)
def test_bad_trajectories(config, expected):
    assert expected in refusal(trajectory, **config)


@settings(derandomize=True, max_examples=400, deadline=None, database=None)
@given(
    st.sampled_from([*FIELDS, "run.attributes.x"]),
    st.sampled_from(list(OPS)),
    st.sampled_from(["value", "number"]),
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
)
def test_an_assertion_is_refused_or_its_canonical_form_scores_the_same(field, op, key, operand):
    try:
        scorer = deterministic({"field": field, "op": op, key: operand})
    except InvalidConfig as refused:
        assert refused.message.startswith("assertions[0]")
    else:
        again = build_scorer("EVALUATOR_KIND_DETERMINISTIC", json.dumps(scorer.config))
        subject = [run(attributes={"x": 1})]
        assert (again.config, again(subject)) == (scorer.config, scorer(subject))
