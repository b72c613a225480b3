"""Turns a request's API key, token or session cookie into an `Actor`, and makes and hashes secrets."""

import hashlib
import secrets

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
from portal.core.rate_limit import count_request
from replayproof.common.refusals import Refusal

KEY_HEADERS = ("X-API-Key", "X-Anectico-API-Key")


def new_secret(prefix: str = "") -> str:
    return prefix + secrets.token_urlsafe(32)


def secret_digest(secret: str) -> str:
    """What is stored of a key or a link. The secret itself is shown once and never stored."""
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
    count_request(request, credential, channel)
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


def presented_credential(request: HttpRequest) -> ApiKey | ConnectedAgent | Token | None:
    """Refuses a credential that is unknown or has ended. A `Token` is a person's command-line session."""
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
