from django.test import Client

from portal.core.operator_commands import ensure_member
from tests.portal.traces.spans import turn
from tests.support.requests import rule
from tests.support.team import Api, refusal

ROUTE = "/evaluation/evaluators"
CSRF = {"X-CSRFToken": "c" * 32}


def strict_session(team):
    client = Client(enforce_csrf_checks=True)
    client.force_login(team.people["admin"])
    client.cookies["csrftoken"] = CSRF["X-CSRFToken"]
    return Api(client)


def test_a_session_needs_its_csrf_token_to_write(team):
    api = strict_session(team)
    assert api.read(ROUTE)["evaluators"] == []
    assert refusal(api.send(ROUTE, rule())) == (403, "csrf_failed")
    assert api.client.post("/v1/traces", b"{}", "application/json").status_code == 403
    assert api.write(ROUTE, rule(), headers=CSRF)["created_by"] == "admin@support.example"


def test_a_key_needs_no_csrf_token(team):
    client = Client(enforce_csrf_checks=True, headers={"X-API-Key": team.new_key().key})
    assert Api(client).write(ROUTE, rule())["version"] == 1


def test_a_form_upload_is_refused_as_not_json(team):
    answer = strict_session(team).client.post(f"/api/v1{ROUTE}", rule(), headers=CSRF)
    assert refusal(answer) == (400, "invalid_json")


def test_a_member_of_several_projects_names_one(team, outsiders):
    ensure_member(outsiders.project, "admin@support.example", "viewer", None)
    outsiders.record(*turn(1))
    api = team.session()
    assert refusal(api.get("/run-counts")) == (400, "project_required")
    assert [api.read("/run-counts", project_id=slug)["runs"] for slug in ("support", "other")] == [0, 1]
    assert refusal(api.send(ROUTE, rule(), headers={"X-Replayproof-Project": "other"}))[0] == 403
