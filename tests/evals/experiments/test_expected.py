"""Evaluators that refer to what a case expects."""

import json

import pytest

from evals.evaluators.queries import find_version
from evals.results.metrics import figures_for, metrics
from evals.scoring.config import InvalidConfig
from evals.scoring.kinds import build_scorer
from evals.scoring.scorer import Expectation
from portal.runs.tallies.queries import latest_period
from tests.evals.experiments.support import (
    ROUTE,
    experiment_request,
    frozen,
    metric,
    missing,
    reported,
    trial,
)
from tests.portal.traces.spans import agent, run_of, tool
from tests.support.judge_setup import judge
from tests.support.pages import as_shown, confirmed
from tests.support.provider import level
from tests.support.requests import exact
from tests.support.team import refusal

OUTPUT, CALLS = "case.expected_output", "case.expected_calls"
SAYS_IT = {
    "aggregation": "all",
    "assertions": [{"field": "run.output", "op": "contains", "value_from": OUTPUT}],
}
CALLS_THEM = {"match": "in_order", "steps_from": CALLS}


def evaluator(kind, config):
    return {"evaluator_id": "expected", "kind": kind, "config_json": json.dumps(config)}


def as_each_case(team, run, **expected):
    """One run as a trial of each case, in a variant of its own."""
    cases = [{"case_id": case, "input": "Hi", "expected_output": each} for case, each in expected.items()]
    variants = [{"name": case, "runs": [{"case_id": case, "run_id": run}]} for case in expected]
    return {"dataset": frozen(team, *cases), "variants": variants, "evaluators": [exact("expected")]}


def test_a_result_is_reused_only_for_the_same_expectation_and_is_no_part_of_production(team):
    team.do("create_evaluator", **evaluator("EVALUATOR_KIND_DETERMINISTIC", SAYS_IT))
    run = trial(team, "It is in Paris.")
    request = as_each_case(team, run, a="Paris", b="Rome", c="Paris", d=None)
    report = reported(team, **request)
    assert [metric(report, variant)["mean"] for variant in range(4)] == [1, 0, 1, None]
    assert missing(report, 3) == {"no_run": 3, "expectation_missing": 1}
    assert reported(team, **request, experiment_id="again")["progress"]["reused"] == 2

    version = find_version(team.project, "expected", 1)
    (figure,) = metrics([version], figures_for(team.operator, latest_period(team.project, None)))
    assert (figure.whole.scored, figure.unmeasurable) == (0, 0)
    assert team.api.read("/runs", score="failed")["runs"] == []
    alone = {"evaluator": exact("expected"), "subject_kind": "SUBJECT_KIND_AGENT_RUN", "subject_ref": run}
    assert (
        "there is no case here" in team.api.confirm("/evaluation/evaluate", alone).json()["error"]["message"]
    )
    assert refusal(
        team.api.send(ROUTE, experiment_request(experiment_id="bare", evaluators=[exact("expected")]))
    ) == (
        422,
        "case_required",
    )


@pytest.mark.django_db(transaction=True)
def test_a_judge_sees_each_expectation_under_the_policy_and_the_budget(team, provider):
    provider.answer = lambda body: level("no" if "Rome" in body["messages"][1]["content"] else "yes")
    team.do("create_evaluator", **judge("expected", reference=[OUTPUT]))
    team.do("set_evaluation_budget", daily_count_limit=2, spend_limit_usd=None)
    request = as_each_case(team, trial(team, "It is in Paris."), a="Paris, 555-0100", b="Rome", c="Oslo")
    denied = reported(team, **request)
    assert "content_policy_denied" in str(metric(denied)["why_missing"])
    assert not provider.requests

    team.do("set_content_policy", judge_transfer={"allow": ["messages"], "redact": [r"\d{3}-\d{4}"]})
    shown = team.api.preview(ROUTE, experiment_request(**request, experiment_id="allowed"))["details"][
        "judge_request"
    ]
    report = reported(team, **request, experiment_id="allowed")
    assert [metric(report, variant)["mean"] for variant in range(3)] == [1, 0, None]
    assert "paid_count_exhausted" in str(metric(report, 2)["why_missing"])
    assert (len(provider.requests), provider.requests[0]) == (2, shown["body"])
    system, user = (message["content"] for message in shown["body"]["messages"])
    assert json.loads(user)["events"][-1]["value"] == "Paris, [redacted]"
    assert "Paris" not in system


@pytest.mark.parametrize(
    ("calls", "outcome"),
    [
        ([{"tool": "find"}, {"tool": "reset", "arguments": {"user": "ann"}}], 1),
        ([{"tool": "reset", "arguments": {"user": "bob"}}], 0),
        ([{"tool": "reset"}, {"tool": "find"}], 0),
        ([], 0),
        (None, "expectation_missing"),
        ([{"name": "find"}], "expectation_invalid"),
    ],
)
def test_a_trajectory_takes_its_steps_from_the_case(calls, outcome):
    run = run_of(
        agent(1, "Hi", "Done"), tool(2, "find", {}, parent=1), tool(3, "reset", {"user": "ann"}, parent=1)
    )
    scorer = build_scorer("EVALUATOR_KIND_TRAJECTORY", json.dumps(CALLS_THEM))
    scored = scorer([run], Expectation(expected_calls=calls))
    assert (scored.code if isinstance(outcome, str) else scored.value) == outcome
    assert scorer([run]).code == "case_required"


def test_an_expected_output_may_be_long_but_must_suit_its_test():
    def scored(op, expected):
        config = {"assertions": [{"field": "run.output", "op": op, "value_from": OUTPUT}]}
        scorer = build_scorer("EVALUATOR_KIND_DETERMINISTIC", json.dumps(config))
        return scorer([run_of(agent(1, "Hi", "a" * 3000))], Expectation(expected))

    assert (scored("equals", "a" * 3000).value, scored("equals", "a" * 2999).value) == (1, 0)
    assert scored("matches", "(").code == scored("contains", "").code == "expectation_invalid"


@pytest.mark.parametrize(
    ("kind", "config", "says"),
    [
        ("DETERMINISTIC", {"assertions": [SAYS_IT["assertions"][0] | {"value": "a"}]}, "Give one"),
        ("DETERMINISTIC", {"assertions": [SAYS_IT["assertions"][0] | {"value_from": "output"}]}, OUTPUT),
        ("TRAJECTORY", CALLS_THEM | {"steps": [{"tool": "a"}]}, "Give one"),
        ("DECISION_SCORE", json.loads(judge(reference=[CALLS])["config_json"]), "Add that to evidence"),
    ],
)
def test_a_bad_reference_is_refused(kind, config, says):
    with pytest.raises(InvalidConfig, match=says):
        build_scorer(f"EVALUATOR_KIND_{kind}", json.dumps(config))


@pytest.mark.parametrize(
    "definition",
    [
        evaluator("EVALUATOR_KIND_DETERMINISTIC", SAYS_IT),
        evaluator("EVALUATOR_KIND_TRAJECTORY", CALLS_THEM),
        judge("expected", reference=[OUTPUT], model="any"),
    ],
)
def test_the_builder_keeps_the_reference(team, definition):
    team.do("create_evaluator", **definition)
    client, address = team.browser(), "/p/support/evaluators/expected/next/"
    confirmed(client, address, as_shown(client.get(address).context["form"]) | {"display_name": "Renamed"})
    first, second = (find_version(team.project, "expected", number).scorer for number in (1, 2))
    assert second.expects
    assert second.config == first.config
