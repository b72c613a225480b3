from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from django.conf import settings

from portal.core.models import ApiKey, Membership, Project
from portal.core.origins import WORKSPACE
from portal.core.refusals import Refusal
from portal.core.scopes import ROLE_SCOPES, Scope


class ActorKind(StrEnum):
    PERSON = "person"
    KEY = "key"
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
    """Who is acting, in which project, with which rights, through which door."""

    kind: ActorKind
    identity: str
    label: str
    project: Project
    scopes: frozenset[Scope]
    channel: Channel
    base_url: str

    @property
    def origin(self) -> str:
        return f"{self.kind}:{self.identity}"

    @property
    def account(self) -> str:
        """The origin that this actor's work is charged to."""
        return WORKSPACE if self.kind is ActorKind.OPERATOR else self.origin

    def require(self, scopes: Iterable[Scope]) -> None:
        missing = ", ".join(sorted(set(scopes) - self.scopes))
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
