"""Operations that list and revoke a project's connected agents."""

from datetime import datetime
from uuid import UUID

from pydantic import BaseModel, Field

from portal.core.actors import Actor
from portal.core.models import AgentState, ConnectedAgent
from portal.core.oauth.agents import agents, mark_revoked
from portal.core.pagination import Paged, Pagination, page_of
from portal.core.registry.arguments import Arguments
from portal.core.registry.operation import ForAdmins, FromRow, Plan, Read, Write, register
from replayproof.common.refusals import Refusal, not_found


class ConnectedAgentView(FromRow):
    agent_id: UUID
    name: str = Field(description="As the client names itself. It is not verified.")
    destination: str = Field(description="Where its authorization code was sent.")
    person: str
    state: AgentState = Field(description="`ended`: its person left, or their account or password changed.")
    scopes: list[str] = Field(description="What its person granted.")
    usable_scopes: list[str] = Field(description="Those of them that it can use now.")
    created_at: datetime
    last_used_at: datetime | None = Field(description="To within five minutes.")
    expires_at: datetime = Field(description="Each refresh moves it on.")
    revoked_at: datetime | None


class ConnectedAgents(BaseModel):
    agents: list[ConnectedAgentView]
    pagination: Pagination


@register
class ListConnectedAgents(ForAdmins, Read[Paged, ConnectedAgents]):
    """List the agents that people have connected to this project, newest first."""

    name = "list_connected_agents"
    route = "/connected-agents"
    command = "connected-agents list"
    columns = ("agent_id", "name", "person", "state", "usable_scopes", "last_used_at")

    def read(self, actor: Actor, arguments: Paged) -> ConnectedAgents:
        rows, pagination = page_of(agents().filter(project=actor.project), actor, arguments)
        return ConnectedAgents(
            agents=list(map(ConnectedAgentView.model_validate, rows)), pagination=pagination
        )


class ConnectedAgentRef(Arguments):
    agent_id: UUID


@register
class RevokeConnectedAgent(ForAdmins, Write[ConnectedAgentRef, ConnectedAgentView]):
    """Revoke a connected agent, at once and for good."""

    name = "revoke_connected_agent"
    method = "DELETE"
    route = "/connected-agents/{agent_id}"
    command = "connected-agents revoke"

    def plan(self, actor: Actor, arguments: ConnectedAgentRef) -> Plan:
        agent = _agent(actor, arguments)
        if agent.revoked_at:
            raise Refusal("already_revoked", "This agent is already revoked. Nothing is left to do.", 409)
        which = {"name": agent.name, "person": agent.person}
        return Plan(
            before=which | {"state": agent.state},
            proposed=which | {"state": "revoked"},
            effects=[
                f"Every request from {agent.label} is refused from now on. Its person can connect it anew.",
                "Its sampling rules go on, charged to the workspace.",
            ],
        )

    def apply(self, actor: Actor, arguments: ConnectedAgentRef) -> ConnectedAgentView:
        agent = _agent(actor, arguments)
        mark_revoked(agent)
        return ConnectedAgentView.model_validate(agent)

    def summarise(self, arguments: ConnectedAgentRef, receipt: ConnectedAgentView) -> str:
        return f"Revoked the agent “{receipt.name}” of {receipt.person}."


def _agent(actor: Actor, arguments: ConnectedAgentRef) -> ConnectedAgent:
    if agent := agents().filter(project=actor.project, agent_id=arguments.agent_id).first():
        return agent
    raise not_found("such agent", "List the connected agents to find its id.")
