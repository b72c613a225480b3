"""Whose account work is charged to: `key:ID`, `agent:ID`, `person:ID`, or the project's `workspace`."""

from portal.core.models import ApiKey, ConnectedAgent, Membership, Project

WORKSPACE = "workspace"
# A limit on one of these holds for each origin of that kind that has none of its own.
KINDS = {"key:*": "Each key", "person:*": "Each person", "agent:*": "Each connected agent"}


def kind_of(origin: str) -> str:
    return origin.partition(":")[0]


def active_origins(project: Project) -> dict[str, str]:
    """Those that can act now, with their names."""
    keys = {f"key:{key.key_id}": key.label for key in ApiKey.of(project) if key.state == "active"}
    members = Membership.of(project).filter(user__is_active=True).values_list("user_id", "user__email")
    people = {f"person:{pk}": email for pk, email in members}
    agents = {origin: agent.label for origin, agent in _agents(project).items() if agent.state == "active"}
    return {WORKSPACE: "The workspace", **people, **keys, **agents}


def origin_names(project: Project) -> dict[str, str]:
    ended = {f"key:{key.key_id}": f"{key.label}, {key.state}" for key in ApiKey.of(project)}
    ended |= {origin: f"{agent.label}, {agent.state}" for origin, agent in _agents(project).items()}
    return KINDS | ended | active_origins(project)


def _agents(project: Project) -> dict[str, ConnectedAgent]:
    return {f"agent:{agent.agent_id}": agent for agent in ConnectedAgent.of(project).select_related("user")}
