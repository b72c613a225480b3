"""Codes and refresh tokens for new tokens, through allauth. A refusal's code is OAuth's `error`."""

import json
from datetime import timedelta
from typing import Any
from urllib.parse import urlencode

from allauth.core import ratelimit
from allauth.idp.oidc.internal.oauthlib.server import get_server
from allauth.idp.oidc.models import Token
from django.conf import settings
from django.db import transaction
from django.http import HttpRequest
from django.utils import timezone

from portal.core.actors import Channel, agent_actor
from portal.core.authentication import base_url
from portal.core.connected.agents import ENDINGS, agent_of, agents, disconnect, tokens
from portal.core.connected.clients import find_client
from portal.core.connected.discovery import names_other_resource, resource
from portal.core.models import ConnectedAgent
from replayproof.common.refusals import Refusal

# Two windows of one client may refresh together. Later than this, a spent token means that it was copied.
RACE = timedelta(seconds=60)
# For each grant, the kind of token that it spends and what allauth is given, that token first.
GRANTS = {
    "authorization_code": (Token.Type.AUTHORIZATION_CODE, ("code", "code_verifier", "redirect_uri")),
    "refresh_token": (Token.Type.REFRESH_TOKEN, ("refresh_token",)),
}


def exchange(request: HttpRequest) -> dict[str, Any]:
    with transaction.atomic():
        answer = _exchange(request)
    # Raised after the commit, since a refused repeat also revokes the agent.
    if isinstance(answer, Refusal):
        raise answer
    return answer


@transaction.atomic
def revoke(request: HttpRequest) -> None:
    """RFC 7009. Either token ends the whole agent, and one that is not known is no error."""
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
        if timezone.now() - token.expires_at > RACE:
            _disconnect(agent, "A refresh token was used again, so it may have been copied.")
        return _invalid_grant("This refresh token was already used.")
    if not ratelimit.consume(request, action="agent_token", key=agent.agent_id.hex):
        message = "This agent refreshes too often. Wait a minute."
        return Refusal("temporarily_unavailable", message, 429, retry_after=60)
    _, body, status = get_server().create_token_response("/", "POST", urlencode(given))
    if status == 200:
        return _issued(agent, token, json.loads(body))
    if found.filter(data__reused=True).exists():
        _disconnect(agent, "Its code was used twice, so it may have been copied.")
    return _invalid_grant(f"This {names[0]} has expired or was used, or does not match the first request.")


def _issued(agent: ConnectedAgent, used: Token, answer: dict[str, Any]) -> dict[str, Any]:
    now = timezone.now()
    if used.type == Token.Type.REFRESH_TOKEN:
        # allauth has deleted it. It comes back expired, to be recognised if it is sent again.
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
