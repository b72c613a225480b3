import pytest

from tests.portal.traces.spans import agent, run_id, tool
from tests.support.requests import exact, rule
from tests.support.team import refusal

ROUTE = "/evaluation/evaluators"


def test_a_change_is_a_new_version_and_the_old_one_stays(team):
    first = team.api.write(ROUTE, rule(display_name="Says yes", description="For the launch."))
    second = team.api.write(ROUTE, rule(value="No"))
    assert (second["version"], second["display_name"]) == (2, "Says yes")
    assert team.api.read(f"{ROUTE}/says_yes/versions")["versions"] == [second, first]
    assert team.api.read(ROUTE)["evaluators"] == [second]
    for method in ("PUT", "PATCH", "DELETE"):
        assert team.api.send(f"{ROUTE}/says_yes/versions/1", rule(), method=method).status_code == 405


def test_latest_is_refused_everywhere(team):
    latest = {"evaluator": exact(version="latest")}
    for answer in (
        team.api.get(f"{ROUTE}/says_yes/versions/latest"),
        team.api.get("/evaluation/results", version="latest"),
        team.api.send("/evaluation/evaluate", latest | {"subject_ref": run_id()}),
        team.api.send("/evaluation/backfills", latest),
    ):
        assert refusal(answer) == (400, "invalid_argument")
        assert "version: Give an exact version number" in answer.text


def test_an_unknown_evaluator_or_version_names_the_nearest(team):
    team.do("create_evaluator", **rule())
    assert "Did you mean says_yes?" in team.api.get(f"{ROUTE}/say_yes/versions/1").text
    assert "Its newest is version 1." in team.api.get(f"{ROUTE}/says_yes/versions/2").text


@pytest.mark.parametrize(
    "body, says",
    [
        (rule(field="run.ouput"), "run.output"),
        (rule(op="contain"), "contains"),
        (rule() | {"config_json": "{"}, "JSON"),
    ],
)
def test_a_bad_config_is_refused_at_the_preview(team, body, says):
    answer = team.api.send(ROUTE, body)
    assert refusal(answer) == (400, "invalid_config")
    assert says in answer.json()["error"]["message"]


@pytest.mark.parametrize("text", ["a\0b", "\ud800"], ids=ascii)
def test_unstorable_escapes_inside_a_config_are_refused(team, text):
    for body in (rule(value=text), rule(field=f"run.attributes.{text}"), rule(op=text)):
        assert refusal(team.api.send(ROUTE, body)) == (400, "invalid_config")


def test_an_assertion_that_misspells_a_prohibited_tool_is_refused(team):
    team.record(agent(1, "Refund me", "Done"), tool(2, "send_refund", parent=1))
    for op in ("not_contains", "not_matches"):
        answer = team.api.send(
            "/evaluation/evaluators", rule(field="run.tool_calls", op=op, value="send_refnd")
        )
        assert refusal(answer) == (400, "unseen_prohibition") and "send_refund" in answer.text
        team.api.preview(
            "/evaluation/evaluators", rule(field="run.tool_calls", op=op, value="delete_account")
        )
