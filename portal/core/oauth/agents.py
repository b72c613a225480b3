"""Authenticates a connected agent by its token, and revokes agents."""

from datetime import timedelta
from typing import Any

from allauth.idp.oidc.models import Token
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from portal.core.actors import Actor
from portal.core.audit.log import audit
from portal.core.models import ConnectedAgent
from portal.core.oauth.clients import CLIENT_ID_PREFIX
from portal.core.people.verification import may_hold_role, waiting_role_refusal
from replayproof.common.refusals import Refusal

# Ended tokens are kept this long, to tell their holder why they ended and to recognise a reused one.
ENDED_TOKENS_KEPT = timedelta(days=30)
# The last use is stored only this often, so that most reads need not wait for the write lock.
USE_NOTED_EVERY = timedelta(minutes=5)
ENDINGS = {
    "revoked": "This agent was revoked.",
    "expired": "This agent went unused for too long.",
    "ended": "This agent's person has left the project, or their account or password has changed.",
}


def agents() -> QuerySet[ConnectedAgent]:
    return ConnectedAgent.across_projects.select_related(
        "project", "user", "membership__project", "membership__user"
    )


def active_agents(**whose: Any) -> list[ConnectedAgent]:
    running = agents().filter(revoked_at=None, expires_at__gt=timezone.now(), **whose)
    return [agent for agent in running.order_by("-pk") if agent.state == "active"]


def tokens() -> Any:
    return Token.objects.filter(client__id__startswith=CLIENT_ID_PREFIX)


def find_access_token(secret: str) -> Token | None:
    return tokens().filter(type=Token.Type.ACCESS_TOKEN).by_value(secret).first()


def agent_of(token: Token) -> ConnectedAgent:
    return agents().get(agent_id=token.get_grant_id())


def authenticate_agent(token: Token) -> ConnectedAgent:
    agent, now = agent_of(token), timezone.now()
    if (state := agent.state) != "active":
        raise Refusal(f"agent_{state}", f"{ENDINGS[state]} Connect it again from your MCP client.", 401)
    if not may_hold_role(agent.project, agent.user):
        raise waiting_role_refusal(agent.user)
    if token.expires_at <= now:
        raise Refusal("token_expired", "This access token has expired. Use the refresh token.", 401)
    if agent.last_used_at is None or now - agent.last_used_at > USE_NOTED_EVERY:
        agents().filter(pk=agent.pk).update(last_used_at=now)
    return agent


def mark_revoked(agent: ConnectedAgent) -> bool:
    """Returns False if the agent was already revoked."""
    agent.revoked_at = timezone.now()
    return bool(agents().filter(pk=agent.pk, revoked_at=None).update(revoked_at=agent.revoked_at))


@transaction.atomic
def disconnect(agent: ConnectedAgent, actor: Actor, why: str = "") -> None:
    """Revoke for its person, at its own request or for a reused token. Admins use an operation."""
    # Lock the project before the agent's row, as the operation does, so that the two cannot deadlock.
    agent.project.lock()
    if mark_revoked(agent):
        audit(actor, "revoke_connected_agent", f"Revoked {agent.label}. {why}".strip())


def delete_ended_tokens() -> None:
    tokens().filter(expires_at__lt=timezone.now() - ENDED_TOKENS_KEPT).delete()
