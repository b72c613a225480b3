"""The authorization code flow: a client's request, the person's consent, and exchanging codes for tokens.

A refusal's code here is the value of OAuth's `error` field.
"""

import re
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Self
from urllib.parse import urlencode
from uuid import UUID

from allauth.idp.oidc.models import Client, Token
from django.conf import settings
from django.db import transaction
from django.http import HttpRequest, QueryDict
from django.utils import timezone

from portal.core.actors import Channel, agent_actor, person_actor
from portal.core.allauth_overrides import issue_authorization_code, issue_tokens, within_rate_limit
from portal.core.audit.log import audit
from portal.core.authentication import base_url
from portal.core.models import ConnectedAgent, Membership
from portal.core.oauth import clients
from portal.core.oauth.agents import ENDINGS, active_agents, agent_of, agents, disconnect, tokens
from portal.core.oauth.clients import AGENT_SCOPES, NEVER_GRANTED, find_client, names_other_resource, resource
from portal.core.scopes import Scope
from replayproof.common.refusals import Refusal

MAX_AGENTS_A_MEMBER = 50
MAX_STATE = 2000
# Two windows of one client may refresh at once. A token that is reused later than this was probably copied.
REFRESH_GRACE = timedelta(seconds=60)
# For each grant type, the kind of token that it uses up and its parameters. The first one holds that token.
GRANTS = {
    "authorization_code": (Token.Type.AUTHORIZATION_CODE, ("code", "code_verifier", "redirect_uri")),
    "refresh_token": (Token.Type.REFRESH_TOKEN, ("refresh_token",)),
}


@dataclass(frozen=True, kw_only=True)
class AuthorizationRequest:
    """The only parameters that reach allauth. Given `prompt=none`, for example, it would skip consent."""

    client: Client
    redirect_uri: str
    code_challenge: str
    state: str
    scopes: list[Scope]
    base_url: str

    @classmethod
    def of(cls, query: QueryDict, base_url: str) -> Self:
        """Check a request. A fault is shown on a page, never redirected, since anyone can register a URI."""
        if any(len(values) > 1 for name, values in query.lists() if name != "resource"):
            raise _invalid_request("invalid_request", "It repeats a parameter.")
        client, uri = _client(query.get("client_id", "")), query.get("redirect_uri", "")
        if not (
            clients.is_allowed_redirect(uri)
            and clients.without_loopback_port(uri) in client.get_redirect_uris()
        ):
            raise _invalid_request("invalid_redirect_uri", "Its redirect_uri is not one that it registered.")
        if query.get("response_type") != "code":
            raise _invalid_request("unsupported_response_type", "It must send response_type=code.")
        challenge, state = query.get("code_challenge", ""), query.get("state", "")
        if query.get("code_challenge_method") != "S256" or not re.fullmatch(r"[\w-]{43}", challenge, re.A):
            raise _invalid_request(
                "invalid_request", "It must send a PKCE code_challenge with the method S256."
            )
        if len(state) > MAX_STATE:
            raise _invalid_request("invalid_request", f"Its state is over {MAX_STATE:,} characters.")
        if names_other_resource(query.getlist("resource"), base_url):
            raise _invalid_request("invalid_target", f"The only resource here is {resource(base_url)}.")
        requested = query.get("scope", "").split()
        if barred := NEVER_GRANTED.intersection(requested):
            raise _invalid_request("invalid_scope", f"No agent can have the scope {min(barred)}.")
        scopes = [scope for scope in AGENT_SCOPES if scope in requested] or AGENT_SCOPES
        return cls(
            client=client,
            redirect_uri=uri,
            code_challenge=challenge,
            state=state,
            scopes=scopes,
            base_url=base_url,
        )

    @property
    def destination(self) -> str:
        return clients.describe_destination(self.redirect_uri)

    def deny(self) -> str:
        return self._redirect_url(error="access_denied")

    @transaction.atomic
    def grant(self, membership: Membership, scopes: list[Scope]) -> str:
        """Connect the agent, and return the URL that delivers its authorization code to the client."""
        _client(self.client.id, lock=True)
        membership.project.lock()
        if not Membership.of(membership.project).filter(pk=membership.pk).exists():
            raise Refusal("not_found", "You have left this project. Ask for an invitation.", 404)
        if len(active_agents(membership=membership)) >= MAX_AGENTS_A_MEMBER:
            message = (
                f"You have {MAX_AGENTS_A_MEMBER} agents in this project. Revoke one under Account first."
            )
            raise Refusal("too_many_agents", message, 409)
        code, grant_id = self._issue_code(membership, scopes)
        agent = ConnectedAgent(
            project=membership.project,
            agent_id=grant_id,
            user=membership.user,
            membership=membership,
            sign_in_digest=membership.user.get_session_auth_hash(),
            name=self.client.name,
            destination=self.destination,
            scopes=sorted(scopes),
            expires_at=timezone.now() + timedelta(seconds=settings.IDP_OIDC_AUTHORIZATION_CODE_EXPIRES_IN),
        )
        agent.save()
        details = {"name": agent.name, "destination": agent.destination, "scopes": agent.scopes}
        person = person_actor(membership, Channel.PORTAL, self.base_url)
        audit(person, "connect_agent", f"Connected {agent.label}.", after=details)
        return self._redirect_url(code=code)

    def _issue_code(self, membership: Membership, scopes: list[Scope]) -> tuple[str, UUID]:
        query = {
            "response_type": "code",
            "client_id": self.client.id,
            "redirect_uri": self.redirect_uri,
            "code_challenge": self.code_challenge,
            "code_challenge_method": "S256",
        }
        return issue_authorization_code(query, membership.user, scopes)

    def _redirect_url(self, **answer: str) -> str:
        # `iss` (RFC 9207) lets a client of several servers tell which one answered.
        answer |= {"iss": self.base_url} | ({"state": self.state} if self.state else {})
        return f"{self.redirect_uri}{'&' if '?' in self.redirect_uri else '?'}{urlencode(answer)}"


def _client(client_id: str, lock: bool = False) -> Client:
    if client := find_client(client_id, lock=lock):
        return client
    message = (
        "This client is not registered here, or went unused and was forgotten. "
        "Remove this server from the client and add it again."
    )
    raise Refusal("invalid_client", message)


def _invalid_request(code: str, fault: str) -> Refusal:
    return Refusal(
        code, f"The client's request cannot be approved. {fault} Update the client, or use an API key."
    )


def exchange_token(request: HttpRequest) -> dict[str, Any]:
    with transaction.atomic():
        answer = _exchange(request)
    # The refusal is raised after the commit, because refusing a reused token also revokes the agent.
    if isinstance(answer, Refusal):
        raise answer
    return answer


@transaction.atomic
def revoke_token(request: HttpRequest) -> None:
    """Revoke the agent that holds this access or refresh token. An unknown token is no error (RFC 7009)."""
    theirs = _tokens_of_client(request).valid().exclude(type=Token.Type.AUTHORIZATION_CODE)
    if token := theirs.by_value(_required(request, "token")).first():
        _disconnect(agent_of(token), "Its client signed out.")


def _exchange(request: HttpRequest) -> dict[str, Any] | Refusal:
    theirs, grant = _tokens_of_client(request), _required(request, "grant_type")
    if grant not in GRANTS:
        raise Refusal("unsupported_grant_type", "Use authorization_code or refresh_token.")
    if names_other_resource(request.POST.getlist("resource"), base_url(request)):
        raise Refusal("invalid_target", f"The only resource here is {resource(base_url(request))}.")
    kind, names = GRANTS[grant]
    given = {name: _required(request, name) for name in (*names, "client_id", "grant_type")}
    found = theirs.filter(type=kind).by_value(given[names[0]])
    if (token := found.first()) is None:
        return _invalid_grant(f"This {names[0]} was not issued to this client.")
    agent = agent_of(token)
    if (state := agent.state) != "active":
        return _invalid_grant(ENDINGS[state])
    if token.data.get("spent"):
        if timezone.now() - token.expires_at > REFRESH_GRACE:
            _disconnect(agent, "A refresh token was used again, so it may have been copied.")
        return _invalid_grant("This refresh token was already used.")
    if not within_rate_limit(request, "agent_token", agent.agent_id.hex):
        message = "This agent refreshes too often. Wait a minute."
        return Refusal("temporarily_unavailable", message, 429, retry_after=60)
    if issued := issue_tokens(given):
        return _record_exchange(agent, token, issued)
    if found.filter(data__reused=True).exists():
        _disconnect(agent, "Its code was used twice, so it may have been copied.")
    return _invalid_grant(f"This {names[0]} has expired or was used, or does not match the first request.")


def _record_exchange(agent: ConnectedAgent, used: Token, answer: dict[str, Any]) -> dict[str, Any]:
    now = timezone.now()
    if used.type == Token.Type.REFRESH_TOKEN:
        # allauth has deleted the used token. Store it again as expired, to recognise it if it is reused.
        used.pk, used.expires_at, used.data = None, now, used.data | {"spent": True}
        used.save()
    lifetime = timedelta(seconds=settings.IDP_OIDC_REFRESH_TOKEN_EXPIRES_IN)
    agents().filter(pk=agent.pk).update(expires_at=now + lifetime)
    return answer


def _tokens_of_client(request: HttpRequest) -> Any:
    if client := find_client(request.POST.get("client_id", ""), lock=True):
        return tokens().filter(client=client)
    raise Refusal("invalid_client", "Send a registered client_id in a form, or register again.")


def _required(request: HttpRequest, name: str) -> str:
    values = request.POST.getlist(name)
    if (
        len(values) != 1
        or not 0 < len(values[0]) <= 1000
        or not (values[0].isascii() and values[0].isprintable())
    ):
        raise Refusal("invalid_request", f"Send {name} once, in a form, as it was issued.")
    return values[0]


def _disconnect(agent: ConnectedAgent, why: str) -> None:
    disconnect(agent, agent_actor(agent, Channel.API, ""), why)


def _invalid_grant(why: str) -> Refusal:
    return Refusal("invalid_grant", f"{why} Ask the person to connect the agent again.")
