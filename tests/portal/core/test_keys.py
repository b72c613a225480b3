import pytest
from django.test import Client
from django.utils import timezone

from portal.core.models import ApiKey
from portal.core.registry.operation import OPERATIONS
from portal.core.scopes import KEY_SCOPES
from tests.support.requests import FOR_PEOPLE, call, everything_stored, examples
from tests.support.team import Api, refusal


def holding(key):
    return Api(Client(headers={"X-API-Key": key.key}))


@pytest.mark.parametrize(
    "header, prefix",
    [
        ("Authorization", "Bearer "),
        ("Authorization", "bearer "),
        ("X-API-Key", ""),
        ("X-Anectico-API-Key", ""),
    ],
)
def test_a_key_comes_in_any_of_three_headers(team, header, prefix):
    def send(key):
        return Client().get("/api/v1/run-counts", headers={header: prefix + key})

    assert send(team.new_key().key).json() == {"runs": 0, "spans": 0}
    assert refusal(send("rp_wrong")) == (401, "key_invalid")


def test_a_key_is_neither_stored_nor_listed(team):
    key = team.new_key()
    listed = team.session().read("/keys")
    assert listed["keys"][0]["hint"] == key.key[:9]
    assert key.key[9:] not in repr([listed, everything_stored(team.project)])


def test_a_revoked_key_stops_at_once(team):
    key = team.new_key()
    assert holding(key).get("/runs").status_code == 200
    team.session().write(f"/keys/{key.key_id}", method="DELETE")
    assert refusal(holding(key).get("/runs")) == (401, "key_revoked")


def test_a_key_expires(team):
    key = team.do("create_key", name="Short", scopes=["traces:read"], expires_at="2999-01-01T00:00:00Z")
    assert holding(key).get("/runs").status_code == 200
    ApiKey.of(team.project).update(expires_at=timezone.now())
    assert refusal(holding(key).get("/runs")) == (401, "key_expired")


def test_a_bad_key_does_not_fall_back_to_the_session(team):
    assert refusal(team.browser().get("/api/v1/runs", headers={"X-API-Key": "old"})) == (401, "key_invalid")


def test_every_operation_needs_its_scopes_and_no_key_administers(team):
    for name, arguments in examples(team).items():
        scopes = OPERATIONS[name].scopes
        assert scopes, name
        assert refusal(call(Api(Client()), name, arguments)) == (401, "unauthenticated"), name
        if name in FOR_PEOPLE or "project:admin" in scopes:
            assert refusal(call(team.api, name, arguments)) == (403, "human_session_required"), name
            continue
        assert call(team.api_with(*scopes), name, arguments).status_code == 200, name
        for scope in scopes:
            lacking = team.api_with(*KEY_SCOPES.keys() - {scope})
            assert refusal(call(lacking, name, arguments)) == (403, "scope_missing"), name


@pytest.mark.parametrize(
    "change, says",
    [
        ({"scopes": ["project:admin"]}, "cannot have the scope"),
        ({"scopes": ["trace:read"]}, "Did you mean traces:read?"),
        ({"scopes": []}, "scopes:"),
        ({"expires_at": "2001-01-01T00:00:00Z"}, "expires_at:"),
    ],
)
def test_a_useless_or_too_strong_key_is_refused(team, change, says):
    answer = team.session().send("/keys", {"name": "CI", "scopes": ["traces:read"]} | change)
    assert says in answer.json()["error"]["message"]
