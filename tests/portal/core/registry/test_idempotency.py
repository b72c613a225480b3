from tests.support.requests import rule
from tests.support.team import refusal

ROUTE = "/evaluation/evaluators"
KEY = {"Idempotency-Key": "deploy-7"}


def test_the_same_key_gives_the_first_receipt(team):
    first = team.api.write(ROUTE, rule(), headers=KEY)
    assert team.api.write(ROUTE, rule(), headers=KEY) == first
    assert team.api.write(ROUTE, rule())["version"] == 2


def test_a_key_cannot_serve_another_request(team):
    team.api.write(ROUTE, rule(), headers=KEY)
    conflict = (409, "idempotency_conflict")
    assert refusal(team.api.send(ROUTE, rule(value="No"), headers=KEY)) == conflict
    assert refusal(team.api.send("/evaluation/starter-evaluators", headers=KEY)) == conflict


def test_each_caller_has_its_own_keys(team):
    team.api.write(ROUTE, rule(), headers=KEY)
    assert team.api_with().write(ROUTE, rule(), headers=KEY)["version"] == 2


def test_a_repeat_does_not_show_the_secret_again(team):
    api, body = team.session(), {"name": "CI", "scopes": ["evals:read"]}
    first = api.write("/keys", body, headers=KEY)
    assert first["key"].startswith("rp_")
    assert api.write("/keys", body, headers=KEY) == first | {"key": None}


def test_an_unstorable_key_is_refused(team):
    for key in ("k" * 201, "a\0b"):
        answer = team.api.send(ROUTE, rule(), headers={"Idempotency-Key": key})
        assert refusal(answer) == (400, "invalid_argument")
