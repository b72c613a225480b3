"""Who is acting: a person, an API key, a connected agent or the server's operator.

An actor's origin is the string under which its writes are stored and counted: `person:ID`, `key:ID` or
`agent:ID`. Work that belongs to no one in particular is charged to the origin `workspace`.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from django.conf import settings

from portal.core.models import ApiKey, ConnectedAgent, Membership, Project
from portal.core.scopes import ROLE_SCOPES, Scope
from replayproof.common.refusals import Refusal

WORKSPACE = "workspace"
# A limit on one of these wildcards applies to each origin of that kind that has no limit of its own.
ORIGIN_KINDS = {"key:*": "Each key", "person:*": "Each person", "agent:*": "Each connected agent"}


class ActorKind(StrEnum):
    PERSON = "person"
    KEY = "key"
    # An OAuth client that a person has connected.
    AGENT = "agent"
    # Whoever runs `replayproof admin` on the server, and so already holds the database.
    OPERATOR = "operator"


class Channel(StrEnum):
    PORTAL = "portal"
    API = "api"
    # A person's own `replayproof login` session.
    CLI = "cli"
    MCP = "mcp"
    OTLP = "otlp"
    SERVER = "server"


@dataclass(frozen=True, kw_only=True)
class Actor:
    kind: ActorKind
    identity: str
    label: str
    project: Project
    scopes: frozenset[Scope]
    channel: Channel
    base_url: str
    # The person who connected this agent. Whatever is hidden from them is also hidden from the agent.
    connected_by: "Actor | None" = None

    @property
    def origin(self) -> str:
        return f"{self.kind}:{self.identity}"

    @property
    def account(self) -> str:
        """The origin that this actor's work is charged to."""
        return WORKSPACE if self.kind is ActorKind.OPERATOR else self.origin

    @property
    def reads_traces(self) -> bool:
        return Scope.TRACES_READ in self.scopes

    def require(self, scopes: Iterable[Scope]) -> None:
        # Only /mcp checks the `mcp` scopes, so another channel would let an agent get around their absence.
        if self.kind is ActorKind.AGENT and self.channel is not Channel.MCP:
            raise Refusal("mcp_only", "A connected agent's token works only at /mcp. Use an API key.", 403)
        missing = ", ".join(sorted(set(scopes) - self.scopes))
        if missing and self.kind is ActorKind.AGENT:
            message = f"This agent lacks {missing}. A person whose role has it can connect the agent again."
            raise Refusal("scope_missing", message, 403)
        if missing and self.kind is ActorKind.KEY:
            raise Refusal("scope_missing", f"This key lacks {missing}. Create a key that has it.", 403)
        if missing:
            message = f"Your role in this project lacks {missing}. Ask one of its admins."
            raise Refusal("scope_missing", message, 403)


def person_actor(membership: Membership, channel: Channel, base_url: str) -> Actor:
    return Actor(
        kind=ActorKind.PERSON,
        identity=str(membership.user_id),
        label=membership.user.email,
        project=membership.project,
        scopes=ROLE_SCOPES[membership.role],
        channel=channel,
        base_url=base_url,
    )


def key_actor(key: ApiKey, channel: Channel, base_url: str) -> Actor:
    return Actor(
        kind=ActorKind.KEY,
        identity=str(key.key_id),
        label=key.label,
        project=key.project,
        scopes=frozenset(map(Scope, key.scopes)),
        channel=channel,
        base_url=base_url,
    )


def agent_actor(agent: ConnectedAgent, channel: Channel, base_url: str) -> Actor:
    return Actor(
        kind=ActorKind.AGENT,
        identity=str(agent.agent_id),
        label=agent.label,
        project=agent.project,
        scopes=frozenset(agent.usable_scopes),
        channel=channel,
        base_url=base_url,
        connected_by=person_actor(agent.membership, channel, base_url) if agent.membership else None,
    )


def operator_actor(project: Project, base_url: str | None = None) -> Actor:
    return Actor(
        kind=ActorKind.OPERATOR,
        identity="server",
        label="The server's operator",
        project=project,
        scopes=frozenset(Scope),
        channel=Channel.SERVER,
        base_url=base_url or settings.PUBLIC_URL or settings.DEFAULT_URL,
    )


def origin_kind(origin: str) -> str:
    return origin.partition(":")[0]


def active_origins(project: Project) -> dict[str, str]:
    keys = {f"key:{key.key_id}": key.label for key in ApiKey.of(project) if key.state == "active"}
    members = Membership.of(project).filter(user__is_active=True).values_list("user_id", "user__email")
    people = {f"person:{pk}": email for pk, email in members}
    agents = {origin: agent.label for origin, agent in _agents(project).items() if agent.state == "active"}
    return {WORKSPACE: "The workspace", **people, **keys, **agents}


def origin_names(project: Project) -> dict[str, str]:
    """The names of all origins, including wildcards and the keys and agents that have ended."""
    ended = {f"key:{key.key_id}": f"{key.label}, {key.state}" for key in ApiKey.of(project)}
    ended |= {origin: f"{agent.label}, {agent.state}" for origin, agent in _agents(project).items()}
    return ORIGIN_KINDS | ended | active_origins(project)


def _agents(project: Project) -> dict[str, ConnectedAgent]:
    return {f"agent:{agent.agent_id}": agent for agent in ConnectedAgent.of(project).select_related("user")}
