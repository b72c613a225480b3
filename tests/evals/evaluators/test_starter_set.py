import json

from evals.evaluators.operations import OUTDATED, STARTERS
from tests.portal.traces.spans import tool, turn
from tests.support.requests import rule
from tests.support.team import refusal, work

ROUTE = "/evaluation/starter-evaluators"


def test_starters_are_added_once_and_score_what_is_stored(team):
    team.record(*turn(1), *(tool(n, "refund", {"order": "A-99812"}, "ok", parent=1) for n in (3, 4)))
    assert len(team.api.write(ROUTE)["backfill_ids"]) == len(STARTERS)
    work()
    values = {
        each["metric_name"]: each["numeric_value"] for each in team.api.read("/evaluation/results")["results"]
    }
    assert (values["error_free"], values["no_repeated_calls"], values["grounded_arguments"]) == (1, 0, 0)
    assert "no_negative_feedback" not in values
    assert refusal(team.api.send(ROUTE)) == (409, "already_added")


def test_an_evaluator_with_a_starters_id_is_left_alone(team):
    team.do("create_evaluator", **rule("error_free"))
    added = team.api.write(ROUTE, {"backfill": False})
    assert (len(added["evaluators"]), added["backfill_ids"]) == (len(STARTERS) - 1, [])
    assert len(team.api.read("/evaluation/evaluators/error_free/versions")["versions"]) == 1


def test_an_outdated_starter_gets_its_next_version(team):
    team.record(*turn(1), tool(3, "refund", {}, "Error: no such order", parent=1))
    name, config = OUTDATED["error_free"]
    team.do(
        "create_evaluator", **rule("error_free") | {"display_name": name, "config_json": json.dumps(config)}
    )
    assert {"evaluator_id": "error_free", "version": 2} in team.api.write(ROUTE)["evaluators"]
    work()
    [result] = team.api.read("/evaluation/results?evaluator_id=error_free")["results"]
    assert result["numeric_value"] == 0
    assert refusal(team.api.send(ROUTE)) == (409, "already_added")
