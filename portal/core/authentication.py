"""Turns an HTTP request into an Actor."""

from django.conf import settings
from django.db.models import QuerySet
from django.http import HttpRequest
from ninja.utils import check_csrf

from portal.core.actors import Actor, Channel, key_actor, person_actor
from portal.core.models import ApiKey, Membership
from portal.core.refusals import Refusal
from portal.core.secrets import secret_digest

KEY_HEADERS = ("X-API-Key", "X-Anectico-API-Key")


def base_url(request: HttpRequest) -> str:
    return settings.PUBLIC_URL or f"{request.scheme}://{request.get_host()}"


def memberships_of(request: HttpRequest) -> QuerySet[Membership]:
    mine = Membership.across_projects.filter(user_id=request.user.pk or 0)
    return mine.select_related("project", "user").order_by("project__slug")


def api_actor(request: HttpRequest, channel: Channel) -> Actor:
    """A key if one is presented, even a bad one; otherwise the signed-in person."""
    slug = request.GET.get("project_id") or request.headers.get("X-Replayproof-Project")
    if secret := _presented_key(request):
        actor = key_actor(_active_key(secret), channel, base_url(request))
        if slug and slug != actor.project.slug:
            raise _unknown_project()
        return actor
    if not request.user.is_authenticated:
        message = "Send an API key as 'Authorization: Bearer KEY'. Admins create keys under Settings."
        raise Refusal("unauthenticated", message, 401)
    if check_csrf(request):
        raise Refusal("csrf_failed", "Send the csrftoken cookie's value in the X-CSRFToken header.", 403)
    return person_actor(_chosen_membership(request, slug), channel, base_url(request))


def _presented_key(request: HttpRequest) -> str:
    scheme, _, credentials = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return credentials.strip()
    return next(filter(None, map(request.headers.get, KEY_HEADERS)), "").strip()


def _active_key(secret: str) -> ApiKey:
    key = ApiKey.across_projects.select_related("project").filter(digest=secret_digest(secret)).first()
    if key is None:
        raise Refusal("key_invalid", "This key is not known here. Check that it was copied whole.", 401)
    if key.state != "active":
        raise Refusal(f"key_{key.state}", f"This key is {key.state}. Ask an admin for a new one.", 401)
    return key


def _chosen_membership(request: HttpRequest, slug: str | None) -> Membership:
    choices = [each for each in memberships_of(request) if slug in (None, each.project.slug)]
    if not choices:
        raise _unknown_project()
    if len(choices) > 1:
        names = ", ".join(each.project.slug for each in choices)
        raise Refusal("project_required", f"Name a project with ?project_id=. Yours are: {names}.")
    return choices[0]


def _unknown_project() -> Refusal:
    return Refusal("not_found", "You have no such project. Check its name, or ask for an invitation.", 404)
