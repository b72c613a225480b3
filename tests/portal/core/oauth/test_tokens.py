import pytest
from allauth.idp.oidc.models import Token

from portal.core import authentication
from portal.core.models import AuditEntry
from portal.core.tasks import delete_expired_records
from tests.portal.core.oauth.flow import Agent, error, post
from tests.support.rivals import at_once

INVALID_GRANT = (400, "invalid_grant")


def test_a_code_needs_its_verifier_callback_and_client(team):
    agent = Agent().approve(team.browser())
    for code, changes in (
        ("invalid_grant", {"code_verifier": "w" * 43}),
        ("invalid_grant", {"redirect_uri": "http://127.0.0.1:5678/callback"}),
        ("invalid_grant", {"redirect_uri": "%[ not an address"}),
        ("invalid_grant", {"client_id": Agent().client_id}),
        ("invalid_grant", {"code": "unknown"}),
        ("invalid_request", {"code_verifier": None}),
        ("invalid_request", {"code_verifier": "é\0"}),
        ("invalid_request", {"code": [agent.code, agent.code]}),
        ("invalid_request", {"code": "c" * 1001}),
        ("invalid_client", {"client_id": None}),
        ("invalid_target", {"resource": "https://other.example/mcp"}),
        ("unsupported_grant_type", {"grant_type": "password"}),
        ("unsupported_grant_type", {"grant_type": "client_credentials"}),
    ):
        assert error(agent.redeem(**changes)) == (400, code), changes
    assert "no-store" in agent.redeem()["Cache-Control"]
    assert agent.refused() is None


def test_a_code_lasts_a_minute(clock, team):
    agent = Agent().approve(team.browser())
    clock.advance(seconds=61)
    assert error(agent.redeem()) == INVALID_GRANT


def test_a_code_used_twice_ends_the_agent(agent):
    assert error(agent.redeem()) == INVALID_GRANT
    assert agent.refused() == "agent_revoked"


def test_only_the_access_token_is_a_credential_and_none_is_stored(agent):
    secrets = agent.code, agent.tokens["refresh_token"], agent.tokens["access_token"]
    stored = str([*Token.objects.values(), *AuditEntry.across_projects.values()])
    assert not any(secret in stored for secret in secrets)
    for secret in secrets[:2]:
        agent.tokens["access_token"] = secret
        assert agent.refused() == "key_invalid"


def test_refreshing_keeps_an_agent_alive_and_disuse_ends_it(clock, agent):
    clock.advance(hours=1)
    assert agent.refused() == "token_expired"
    for _ in range(2):
        clock.advance(days=29)
        assert agent.refresh().status_code == 200
        assert agent.refused() is None
    clock.advance(days=30)
    assert (error(agent.refresh()), agent.refused()) == (INVALID_GRANT, "agent_expired")
    clock.advance(days=31)
    delete_expired_records()
    assert not Token.objects.exists()


def test_a_spent_refresh_token_ends_the_agent_unless_it_was_a_race(clock, team, agent):
    spent = agent.tokens["refresh_token"]
    agent.refresh()
    assert (error(agent.refresh(refresh_token=spent)), agent.refused()) == (INVALID_GRANT, None)
    clock.advance(seconds=61)
    assert (error(agent.refresh(refresh_token=spent)), agent.refused()) == (INVALID_GRANT, "agent_revoked")
    assert error(agent.refresh()) == INVALID_GRANT
    assert "may have been copied" in AuditEntry.of(team.project).latest("pk").summary


@pytest.mark.django_db(transaction=True)
def test_of_rival_refreshes_one_wins(agent):
    token = agent.tokens["refresh_token"]
    statuses = at_once(lambda _: agent.refresh(refresh_token=token).status_code, range(4))
    assert (sorted(statuses), agent.refused()) == ([200, 400, 400, 400], None)


@pytest.mark.parametrize("kind", ["access_token", "refresh_token"])
def test_a_client_revokes_only_its_own_tokens(agent, kind):
    for client_id, outcome in ((Agent().client_id, None), (agent.client_id, "agent_revoked")):
        assert post("/oauth/revoke", {"client_id": client_id, "token": agent.tokens[kind]}).status_code == 200
        assert agent.refused() == outcome
    assert error(agent.refresh()) == INVALID_GRANT


def test_an_agent_gains_no_requests_by_renewing_its_token(team, agent, settings, monkeypatch):
    monkeypatch.setattr(authentication, "COUNTS", authentication.RequestCounts())
    settings.REQUESTS_PER_MINUTE = 1
    assert agent.refused() is None
    assert agent.refresh().status_code == 200
    assert agent.refused() == "rate_limited"
    assert Agent().connect(team.browser()).refused() is None


def test_refreshing_is_limited(agent, settings):
    settings.ACCOUNT_RATE_LIMITS = {"agent_token": "1/m/key"}
    assert [agent.refresh().status_code for _ in range(2)] == [200, 429]
