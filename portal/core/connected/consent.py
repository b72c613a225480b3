"""An authorization request, and the person's answer to it."""

import re
from dataclasses import dataclass
from datetime import timedelta
from typing import Self
from urllib.parse import parse_qs, urlencode, urlsplit
from uuid import UUID

from allauth.idp.oidc.internal.oauthlib.server import get_server
from allauth.idp.oidc.internal.oauthlib.utils import get_validator_context
from allauth.idp.oidc.models import Client
from django.conf import settings
from django.db import transaction
from django.http import QueryDict
from django.utils import timezone

from portal.core.actors import Channel, person_actor
from portal.core.audit import audit
from portal.core.connected import redirects
from portal.core.connected.agents import active_agents
from portal.core.connected.clients import NEVER_GRANTED, find_client
from portal.core.connected.discovery import AGENT_SCOPES, names_other_resource, resource
from portal.core.models import ConnectedAgent, Membership
from portal.core.scopes import Scope
from replayproof.common.refusals import Refusal

MAX_AGENTS_A_MEMBER = 50
MAX_STATE = 2000


@dataclass(frozen=True, kw_only=True)
class Asking:
    """Only these parameters reach allauth. With `prompt=none`, for one, it would skip the consent page."""

    client: Client
    redirect_uri: str
    code_challenge: str
    state: str
    scopes: list[Scope]
    base_url: str

    @classmethod
    def of(cls, query: QueryDict, base_url: str) -> Self:
        """A fault is shown and never redirected: anyone can register an address to send people to."""
        if any(len(values) > 1 for name, values in query.lists() if name != "resource"):
            raise _faulty("invalid_request", "It repeats a parameter.")
        client, uri = _client(query.get("client_id", "")), query.get("redirect_uri", "")
        if not (redirects.is_allowed(uri) and redirects.as_registered(uri) in client.get_redirect_uris()):
            raise _faulty("invalid_redirect_uri", "Its redirect_uri is not one that it registered.")
        if query.get("response_type") != "code":
            raise _faulty("unsupported_response_type", "It must send response_type=code.")
        challenge, state = query.get("code_challenge", ""), query.get("state", "")
        if query.get("code_challenge_method") != "S256" or not re.fullmatch(r"[\w-]{43}", challenge, re.A):
            raise _faulty("invalid_request", "It must send a PKCE code_challenge with the method S256.")
        if len(state) > MAX_STATE:
            raise _faulty("invalid_request", f"Its state is over {MAX_STATE:,} characters.")
        if names_other_resource(query.getlist("resource"), base_url):
            raise _faulty("invalid_target", f"The only resource here is {resource(base_url)}.")
        asked = query.get("scope", "").split()
        if barred := NEVER_GRANTED.intersection(asked):
            raise _faulty("invalid_scope", f"No agent can have the scope {min(barred)}.")
        scopes = [scope for scope in AGENT_SCOPES if scope in asked] or AGENT_SCOPES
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
        return redirects.destination(self.redirect_uri)

    def deny(self) -> str:
        return self._answer(error="access_denied")

    @transaction.atomic
    def grant(self, membership: Membership, scopes: list[Scope]) -> str:
        """Gives the address that takes the code to the client."""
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
        return self._answer(code=code)

    def _issue_code(self, membership: Membership, scopes: list[Scope]) -> tuple[str, UUID]:
        query = {
            "response_type": "code",
            "client_id": self.client.id,
            "redirect_uri": self.redirect_uri,
            "code_challenge": self.code_challenge,
            "code_challenge_method": "S256",
        }
        context = get_validator_context()
        context.requested_resources = [resource(self.base_url)]
        headers, _, _ = get_server().create_authorization_response(
            f"/?{urlencode(query)}", scopes=scopes, credentials={"user": membership.user}
        )
        return parse_qs(urlsplit(headers["Location"]).query)["code"][-1], UUID(context.grant_id)

    def _answer(self, **answer: str) -> str:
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


def _faulty(code: str, fault: str) -> Refusal:
    return Refusal(
        code, f"The client's request cannot be approved. {fault} Update the client, or use an API key."
    )
