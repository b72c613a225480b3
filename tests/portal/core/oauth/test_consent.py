import re

from django.test import Client

from portal.core.actors import ActorKind
from portal.core.models import ConnectedAgent
from portal.core.oauth import grants
from portal.core.operator_commands import ensure_member
from portal.core.registry.operation import OPERATIONS
from portal.core.scopes import KEY_SCOPES
from portal.site.mcp.tools import DESCRIPTIONS
from tests.portal.core.oauth.flow import Agent, returned
from tests.support.pages import words


def test_a_faulty_request_is_shown_and_never_sent_on(team):
    agent, browser = Agent(), team.browser()
    for code, changes in (
        ("invalid_client", {"client_id": "agent-unknown"}),
        ("invalid_client", {"client_id": "agent-\0"}),
        ("invalid_client", {"client_id": None}),
        ("invalid_redirect_uri", {"redirect_uri": "https://agent.example/callback"}),
        ("invalid_redirect_uri", {"redirect_uri": "http://127.0.0.1:4567/callback/other"}),
        ("invalid_redirect_uri", {"redirect_uri": "http://[/"}),
        ("invalid_redirect_uri", {"redirect_uri": None}),
        ("unsupported_response_type", {"response_type": "token"}),
        ("invalid_request", {"code_challenge_method": "plain"}),
        ("invalid_request", {"code_challenge_method": None}),
        ("invalid_request", {"code_challenge": None}),
        ("invalid_request", {"code_challenge": "short"}),
        ("invalid_request", {"state": "s" * 2001}),
        ("invalid_request", {"state": ["one", "two"]}),
        ("invalid_target", {"resource": "https://other.example/mcp"}),
        ("invalid_scope", {"scope": "mcp:read project:admin"}),
    ):
        form = {"project": "support", "scopes": "mcp:read", "action": "grant"}
        for answer in (
            browser.get(agent.consent_page(**changes)),
            browser.post(agent.consent_page(**changes), form),
        ):
            assert code in words(answer, 400), changes
            assert not {"Refresh", "Location"} & set(answer.headers)
    assert not ConnectedAgent.across_projects.exists()


def test_only_a_signed_in_person_s_own_form_connects(team, agent):
    for visitor in (Client(), team.api.client, agent.api.client):
        assert agent.answer(visitor)["Location"].startswith("/accounts/login/?next=")
    forged = Client(enforce_csrf_checks=True)
    forged.force_login(team.people["admin"])
    assert "csrf_failed" in words(agent.answer(forged), 403)
    # Having approved this client before skips nothing.
    assert "Refresh" not in team.browser().get(agent.consent_page(prompt="none", action="grant"))
    assert ConnectedAgent.across_projects.count() == 1


def test_refusing_tells_the_client_and_stores_nothing(team):
    answer = Agent().answer(team.browser(), action="deny")
    assert returned(answer) == {"error": "access_denied", "state": "a b&c", "iss": "http://testserver"}
    assert not ConnectedAgent.across_projects.exists()


def test_the_choices_are_one_s_own_projects_and_scopes(team, outsiders):
    agent = Agent()
    for role, choices, advice in (
        ("admin", {"project": "other"}, "Select a valid choice"),
        ("admin", {"scopes": ["mcp:read", "project:admin"]}, "Select a valid choice"),
        ("admin", {"scopes": ["mcp:read", "limits:write"]}, "Select a valid choice"),
        ("viewer", {"scopes": ["mcp:read", "evals:write"]}, "Select a valid choice"),
        ("admin", {"scopes": ["traces:read"]}, "Read through MCP”. Without it"),
    ):
        assert advice in words(agent.answer(team.browser(role), **choices))
    assert not ConnectedAgent.across_projects.exists()


def test_the_page_offers_exactly_the_scopes_that_an_agent_s_tools_need(team):
    tools = [OPERATIONS[name] for name in DESCRIPTIONS if ActorKind.AGENT in OPERATIONS[name].actor_kinds]
    needed = {"mcp:read", "mcp:write", *(scope for tool in tools for scope in tool.scopes)}
    page = words(team.browser().get(Agent().consent_page(scope=" ".join(KEY_SCOPES))))
    assert set(re.findall(r"\((\w+:\w+)\)", page)) == needed


def test_scopes_are_cut_to_the_role_in_the_chosen_project_for_good(team, outsiders):
    email = team.people["admin"].email
    ensure_member(outsiders.project, email, "viewer", None)
    agent = Agent().connect(team.browser(), project="other")
    assert agent.tokens["scope"] == "evals:read mcp:read scores:read traces:read"
    outsiders.do("set_member_role", email=email, role="admin")
    assert agent.refused("create_evaluator") == "scope_missing"
    assert agent.api.get("/runs", project_id="support").status_code == 404


def test_a_loopback_client_may_change_its_port(team):
    agent = Agent()
    agent.callback = "http://127.0.0.1:5678/callback"
    assert agent.connect(team.browser()).refused() is None


def test_someone_with_no_project_can_only_refuse(team):
    team.do("remove_member", email=team.people["viewer"].email)
    page = words(team.browser("viewer").get(Agent().consent_page()))
    assert page.endswith("Ask an admin for an invitation, then connect again. Refuse")


def test_a_member_s_agents_are_bounded(team, agent, monkeypatch):
    monkeypatch.setattr(grants, "MAX_AGENTS_A_MEMBER", 1)
    assert "too_many_agents" in words(agent.answer(team.browser()), 409)
