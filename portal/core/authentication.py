"""Turns a request's key, token or session cookie into an `Actor`, and limits its requests a minute."""

import hashlib
import secrets
from collections import OrderedDict
from dataclasses import dataclass
from math import ceil
from threading import Lock
from time import monotonic
from typing import TypeAlias

from allauth.idp.oidc.models import Token
from django.conf import settings
from django.db.models import QuerySet
from django.http import HttpRequest
from ninja.utils import check_csrf

from portal.core.actors import Actor, Channel, agent_actor, key_actor, person_actor
from portal.core.models import ApiKey, ConnectedAgent, Membership
from portal.core.oauth import agents
from portal.core.oauth.cli_sessions import find_session, require_active
from portal.core.people.verification import role_is_usable, waiting_role_refusal, waiting_roles
from replayproof.common.refusals import Refusal

KEY_HEADERS = ("X-API-Key", "X-Anectico-API-Key")
MINUTE = 60
# A `Token` is a person's command-line session.
Credential: TypeAlias = ApiKey | ConnectedAgent | Token


def new_secret(prefix: str = "") -> str:
    return prefix + secrets.token_urlsafe(32)


def secret_digest(secret: str) -> str:
    # 256 random bits cannot be guessed, so a slow password hash would only cost time on every request.
    return hashlib.sha256(secret.encode()).hexdigest()


def base_url(request: HttpRequest) -> str:
    return settings.PUBLIC_URL or f"{request.scheme}://{request.get_host()}"


def memberships_of(request: HttpRequest) -> QuerySet[Membership]:
    return memberships_for(request.user.pk or 0)


def memberships_for(user_id: int) -> QuerySet[Membership]:
    mine = Membership.across_projects.filter(role_is_usable(), user_id=user_id)
    return mine.select_related("project", "user").order_by("project__slug")


def refuse_waiting_role(user_id: int, slug: str | None) -> None:
    for each in waiting_roles().filter(user_id=user_id):
        if slug in (None, each.project.slug):
            raise waiting_role_refusal(each.user)


def api_actor(request: HttpRequest, channel: Channel) -> Actor:
    """Authenticate by the credential in the headers. Only a request with none may use its session cookie."""
    slug = request.GET.get("project_id") or request.headers.get("X-Replayproof-Project")
    credential = presented_credential(request)
    _count_request(request, credential, channel)
    if isinstance(credential, ApiKey | ConnectedAgent) and slug and slug != credential.project.slug:
        raise _unknown_project()
    if isinstance(credential, ApiKey):
        return key_actor(credential, channel, base_url(request))
    if isinstance(credential, ConnectedAgent):
        return agent_actor(credential, channel, base_url(request))
    if credential:
        membership = _chosen_membership(credential.user_id, slug, "--project")
        return person_actor(membership, Channel.CLI, base_url(request))
    if not request.user.is_authenticated:
        raise unauthenticated()
    if check_csrf(request):
        raise Refusal("csrf_failed", "Send the csrftoken cookie's value in the X-CSRFToken header.", 403)
    membership = _chosen_membership(request.user.pk or 0, slug, "?project_id=")
    return person_actor(membership, channel, base_url(request))


def presented_credential(request: HttpRequest) -> Credential | None:
    """Refuses a credential that is unknown or has ended."""
    secret = _presented_secret(request)
    if not secret:
        return None
    if key := ApiKey.across_projects.select_related("project").filter(digest=secret_digest(secret)).first():
        if key.state != "active":
            raise Refusal(f"key_{key.state}", f"This key is {key.state}. Ask an admin for a new one.", 401)
        return key
    if session := find_session(secret):
        require_active(session)
        return session
    if token := agents.find_access_token(secret):
        return agents.authenticate_agent(token)
    raise Refusal("key_invalid", "This key is not known here. Check that it was copied whole.", 401)


def unauthenticated() -> Refusal:
    message = "Send an API key as 'Authorization: Bearer KEY'. Admins create keys under Settings."
    return Refusal("unauthenticated", message, 401)


def _presented_secret(request: HttpRequest) -> str:
    scheme, _, credentials = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return credentials.strip()
    return next(filter(None, map(request.headers.get, KEY_HEADERS)), "").strip()


def _chosen_membership(user_id: int, slug: str | None, option: str) -> Membership:
    choices = [each for each in memberships_for(user_id) if slug in (None, each.project.slug)]
    if not choices:
        refuse_waiting_role(user_id, slug)
        raise _unknown_project()
    if len(choices) > 1:
        names = ", ".join(each.project.slug for each in choices)
        raise Refusal("project_required", f"Name a project with {option}. Yours are: {names}.")
    return choices[0]


def _unknown_project() -> Refusal:
    return Refusal("not_found", "You have no such project. Check its name, or ask for an invitation.", 404)


@dataclass
class _Minute:
    ends: float
    requests: int = 0


class RequestCounts:
    """Each caller's requests in its current minute. They are kept in memory, so a read writes nothing."""

    def __init__(self) -> None:
        self._lock = Lock()
        # A minute starts with the caller's first request, so these are in the order in which they end.
        self.minutes: OrderedDict[str, _Minute] = OrderedDict()

    def count(self, caller: str, limit: int) -> int:
        """Count a request and return 0. Over the limit, return the seconds to wait instead."""
        with self._lock:
            now = monotonic()
            while self.minutes and next(iter(self.minutes.values())).ends <= now:
                self.minutes.popitem(last=False)
            minute = self.minutes.setdefault(caller, _Minute(now + MINUTE))
            if minute.requests >= limit:
                return min(MINUTE, ceil(minute.ends - now))
            minute.requests += 1
            return 0


COUNTS = RequestCounts()


def _count_request(request: HttpRequest, credential: Credential | None, channel: Channel) -> None:
    # Ingest is exempt, because an exporter that is refused for long drops its spans.
    if channel is Channel.OTLP or not (caller := _caller(request, credential)):
        return
    limit = settings.REQUESTS_PER_MINUTE
    if wait := COUNTS.count(caller, limit):
        message = (
            f"You have reached the limit of {limit:,} requests a minute, so nothing was done. "
            f"Send this again in {wait} s. The server's operator can raise the limit."
        )
        raise Refusal("rate_limited", message, 429, retry_after=wait)


def _caller(request: HttpRequest, credential: Credential | None) -> str | None:
    if isinstance(credential, ApiKey):
        return f"key:{credential.key_id}"
    if credential is None:
        return f"browser:{request.session.session_key}" if request.user.is_authenticated else None
    if isinstance(credential, ConnectedAgent):
        # Counted by the agent and not by its token, because it can get a new token at any time.
        return f"agent:{credential.agent_id}"
    return f"login:{credential.hash}"
