"""Who is calling /mcp. Settled before the SDK sees the request, since a 401 or a 429 must be HTTP's own."""

from contextlib import suppress
from dataclasses import replace

from django.conf import settings
from django.contrib.auth.models import AnonymousUser
from django.core.exceptions import DisallowedHost
from django.http import HttpRequest
from pydantic_core import from_json

from portal.core.actors import Actor, Channel
from portal.core.authentication import api_actor
from portal.site.errors import host_not_allowed
from replayproof.common.refusals import Refusal

# A refusal here is about the project. The caller is known, and hears of it in the tool's answer.
Caller = Actor | Refusal


def check_address(request: HttpRequest) -> None:
    """Keeps out other sites' pages, also one whose name was pointed at this machine."""
    try:
        host = request.get_host()
    except DisallowedHost:
        raise host_not_allowed() from None
    if request.headers.get("Origin") not in (None, settings.PUBLIC_URL or None, f"{request.scheme}://{host}"):
        message = (
            "A page of another site cannot call /mcp. Connect from an MCP client, with no Origin header."
        )
        raise Refusal("origin_not_allowed", message, 403)


def admit(request: HttpRequest, body: bytes) -> Caller:
    # Cookies never count: a browser would send them on another page's behalf.
    request.user = AnonymousUser()
    if project := _named_project(body):
        query = request.GET.copy()
        query["project_id"] = project
        request.GET = query  # type: ignore[assignment]
    try:
        return replace(api_actor(request, Channel.MCP), channel=Channel.MCP)
    except Refusal as refusal:
        if refusal.code not in ("project_required", "not_found"):
            raise
        return Refusal(refusal.code, refusal.message.replace("--project", "project_id"), refusal.status)


def _named_project(body: bytes) -> str | None:
    # The SDK answers a malformed message.
    with suppress(ValueError, LookupError, TypeError):
        project = from_json(body)["params"]["arguments"]["project_id"]
        return project if isinstance(project, str) else None
    return None
