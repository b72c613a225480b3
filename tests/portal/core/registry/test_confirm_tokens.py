from datetime import timedelta

from portal.core.registry import receipts
from tests.support.requests import rule
from tests.support.team import refusal

ROUTE = "/evaluation/evaluators"


def token(api):
    return api.preview(ROUTE, rule())["confirm_token"]


def test_changed_arguments_are_refused(team):
    answer = team.api.send(ROUTE, rule(value="No"), token=token(team.api))
    assert refusal(answer) == (409, "arguments_changed")


def test_the_order_of_fields_is_no_change(team):
    assert team.api.send(ROUTE, dict(reversed(rule().items())), token=token(team.api)).status_code == 200


def test_changed_state_is_refused(team):
    stale = token(team.api)
    team.api.write(ROUTE, rule(value="No"))
    assert refusal(team.api.send(ROUTE, rule(), token=stale)) == (409, "state_changed")


def test_a_write_that_became_impossible_is_changed_state(team):
    api, route = team.session(), f"/keys/{team.new_key().key_id}"
    stale = api.preview(route, method="DELETE")["confirm_token"]
    api.write(route, method="DELETE")
    assert refusal(api.send(route, method="DELETE", token=stale)) == (409, "state_changed")


def test_an_expired_token_is_refused(team, monkeypatch):
    api = team.api
    monkeypatch.setattr(receipts, "TOKEN_LIFETIME", timedelta(seconds=-1))
    assert refusal(api.send(ROUTE, rule(), token=token(api))) == (409, "confirm_token_expired")


def test_a_token_serves_only_its_caller_and_operation(team, outsiders):
    mine, mismatch = token(team.api), (409, "confirm_token_mismatch")
    for other in (team.api_with(), team.session(), outsiders.api):
        assert refusal(other.send(ROUTE, rule(), token=mine)) == mismatch
    assert refusal(team.api.send("/evaluation/starter-evaluators", token=mine)) == mismatch


def test_a_damaged_token_is_refused(team):
    for damaged in (token(team.api)[:-2], "nonsense", "%00", "%E4%B8%AD:a:b"):
        assert refusal(team.api.send(ROUTE, rule(), token=damaged)) == (400, "confirm_token_invalid")


def test_an_empty_token_is_refused_so_that_a_script_does_not_take_a_preview_for_success(team):
    answer = team.api.send(f"{ROUTE}?confirm_token=", rule())
    assert refusal(answer) == (400, "confirm_token_invalid")
