import re

import pytest

from portal.core.models import AuditEntry, ConnectedAgent
from portal.core.operator_commands import ensure_member
from portal.core.registry.operation import OPERATIONS
from replayproof.common.refusals import Refusal
from tests.annotations.review_team import ReviewTeam
from tests.portal.core.oauth.flow import Agent, error, post
from tests.support.judge_setup import RULE_ID
from tests.support.pages import confirmed, words
from tests.support.requests import FOR_PEOPLE, call, exact, examples, rule
from tests.support.team import refusal

READING = ["mcp:read", "traces:read"]


@pytest.fixture
def person(team):
    """The agent's. There is a second admin, so this one can step down."""
    ensure_member(team.project, "second@support.example", "admin", None)
    return team.people["admin"]


def agent_id(team):
    return ConnectedAgent.of(team.project).earliest("pk").agent_id


def test_a_lowered_role_holds_at_once(team, person, agent):
    token = agent.call("create_evaluator", **rule())["preview"]["confirm_token"]
    team.do("set_member_role", email=person.email, role="viewer")
    assert agent.refused("create_evaluator", **rule(), confirm_token=token) == "scope_missing"
    assert agent.refused() is None
    assert "Fewer than were granted" in words(team.browser().get("/accounts/agents/"))


@pytest.mark.parametrize("event", ["removed", "invited again", "deactivated", "new password"])
def test_an_agent_ends_with_its_person_s_access(team, person, agent, event):
    if event == "deactivated":
        person.is_active = False
    elif event == "new password":
        person.set_password("another horse")
    else:
        team.do("remove_member", email=person.email)
    person.save()
    if event == "invited again":
        ensure_member(team.project, person.email, "admin", None)
    assert (agent.refused(), error(agent.refresh())) == ("agent_ended", (400, "invalid_grant"))


def test_no_judgment_or_administration_and_no_channel_but_mcp(team):
    requests, agent = examples(team), Agent().connect(team.browser())
    assert agent.refused("submit_annotation", **requests["submit_annotation"]) == "human_session_required"
    for name, arguments in requests.items():
        for_people = name in FOR_PEOPLE or "project:admin" in OPERATIONS[name].scopes
        code = "human_session_required" if for_people else "mcp_only"
        assert refusal(call(agent.api, name, arguments)) == (403, code), name
    assert agent.api.client.post("/v1/traces", {}, "application/json").status_code == 403
    assert agent.api.client.get("/p/support/")["Location"].startswith("/accounts/login/")


def test_an_agent_has_only_what_was_ticked(team):
    agent = Agent().connect(team.browser(), scopes=[*READING, "evals:read", "evals:write"])
    assert agent.refused("list_annotations") == "scope_missing"
    with pytest.raises(Refusal, match="This agent lacks mcp:write"):
        agent.call("create_evaluator", **rule())


def test_a_blind_reviewer_learns_nothing_through_their_agent(team):
    desk = ReviewTeam(team)
    desk.runs("Yes.")
    asked = {"rubric": {"rubric_id": "quality", "version": 1}, "reviewers_per_item": 2, "fill": {}}
    reviewers = [desk.first.email, desk.second.email]
    queue = desk.admin.do("create_review_queue", name="Blind", blind=True, reviewers=reviewers, **asked)
    (item,) = desk.second.lease(queue["queue_id"])
    desk.second.label(item, "pass")
    scopes = [*READING, "evals:read", "scores:read"]
    blind, sighted = (Agent().connect(team.browser(role), scopes=scopes) for role in ("reviewer", "viewer"))

    def seen(agent):
        scores, labels = agent.call("list_evaluation_results"), agent.call("list_annotations")
        return len(scores["results"]), len(labels["annotations"])

    assert (seen(blind), seen(sighted)) == ((0, 0), (1, 1))
    desk.first.label(item, "pass")
    assert seen(blind) == (1, 2)


@pytest.mark.parametrize("limited", ["agent:{}", "agent:*"])
def test_an_agent_is_its_own_origin_whatever_its_token(team, agent, limited):
    origin = f"agent:{agent_id(team)}"
    team.do("set_operation_limit", origin=limited.format(agent_id(team)), daily_writes=1)
    agent.write("create_evaluator", **rule())
    entry = AuditEntry.of(team.project).latest("pk")
    assert (entry.origin, entry.channel) == (origin, "mcp")
    assert entry.actor == f"Helper (agent {agent_id(team).hex[:6]} of admin@support.example)"
    agent.refresh()
    with pytest.raises(Refusal, match="operation limit is used up"):
        agent.write("create_evaluator", **rule("second"))
    team.session().write("/evaluation/evaluators", rule("second"))
    Agent().connect(team.browser()).write("create_evaluator", **rule("third"))
    assert entry.actor in words(team.browser().get("/p/support/settings/budgets/"))


def test_a_revoked_agent_s_rule_is_charged_to_the_workspace(team, agent):
    def payer():
        (found,) = team.api.read("/evaluation/sampling-rules")["rules"]
        return found["budget_origin"]["kind"], found["budget"]["origin"]

    team.do("create_evaluator", **rule())
    agent.write("upsert_eval_sampling_rule", rule_id=RULE_ID, evaluator=exact(), sampling_rate=1)
    assert payer() == ("agent", f"agent:{agent_id(team)}")
    team.do("revoke_connected_agent", agent_id=agent_id(team))
    assert payer() == ("agent", "workspace")


def test_a_person_lists_and_revokes_only_their_own(team):
    agent = Agent().connect(team.browser("viewer"), scopes=READING)
    for role, listed, outcome in (("reviewer", False, None), ("viewer", True, "agent_revoked")):
        assert ("Helper" in words(team.browser(role).get("/accounts/agents/"))) is listed
        team.browser(role).post("/accounts/agents/", {"agent": agent_id(team)})
        assert agent.refused() == outcome
    entries = AuditEntry.of(team.project).filter(actor="viewer@support.example").order_by("pk")
    assert [entry.operation for entry in entries] == ["connect_agent", "revoke_connected_agent"]


def test_two_agents_of_one_name_are_told_apart_by_the_origin_that_a_limit_takes(team, agent):
    Agent().connect(team.browser())
    origins = [f"agent:{each.agent_id}" for each in ConnectedAgent.of(team.project).order_by("-pk")]
    for address in ("/accounts/agents/", "/p/support/settings/agents/"):
        assert re.findall(r"agent:[\w-]+", words(team.browser().get(address))) == origins


def test_an_agent_that_signs_out_leaves_its_rule_under_the_workspace_s_limit(team, agent):
    team.do("create_evaluator", **rule())
    team.do("set_operation_limit", origin="workspace", daily_writes=3)
    agent.write("upsert_eval_sampling_rule", rule_id=RULE_ID, evaluator=exact(), sampling_rate=1)
    post("/oauth/revoke", {"client_id": agent.client_id, "token": agent.tokens["access_token"]})
    (found,) = team.api.read("/evaluation/sampling-rules")["rules"]
    assert found["budget"].items() >= {"origin": "workspace", "writes_left": 3}.items()


def test_an_admin_lists_and_revokes_anyone_s(team):
    agent, admin = Agent().connect(team.browser("viewer"), scopes=READING), team.session()
    agent.call("list_runs")
    (listed,) = admin.read("/connected-agents")["agents"]
    assert (listed["person"], listed["state"]) == ("viewer@support.example", "active")
    assert listed["usable_scopes"] == READING and listed["last_used_at"]
    confirmed(team.browser(), f"/p/support/settings/agents/{listed['agent_id']}/revoke/")
    assert (agent.refused(), error(agent.refresh())) == ("agent_revoked", (400, "invalid_grant"))
    again = admin.send(f"/connected-agents/{listed['agent_id']}", method="DELETE")
    assert refusal(again) == (409, "already_revoked")
