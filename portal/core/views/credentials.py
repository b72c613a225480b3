"""What concerns a credential and no one project: whose it is, and ending it."""

from django.contrib import messages
from django.contrib.auth.decorators import login_required
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import redirect, render
from django.views.decorators.cache import never_cache
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_http_methods, require_POST, require_safe

from portal.core.actors import Channel
from portal.core.authentication import memberships_for, presented_credential, unauthenticated
from portal.core.cli_sessions import revoke_session, sessions, state_of
from portal.core.models import ApiKey, ConnectedAgent
from portal.core.scopes import ROLE_SCOPES
from replayproof.common.refusals import Refusal


@never_cache
@require_safe
def whoami(request: HttpRequest) -> HttpResponse:
    credential = presented_credential(request)
    if credential is None:
        raise unauthenticated()
    if isinstance(credential, ApiKey):
        kind, name = "key", credential.label
        projects = [{"project": credential.project.slug, "role": None, "scopes": sorted(credential.scopes)}]
    elif isinstance(credential, ConnectedAgent):
        kind, name = "agent", credential.label
        projects = [{"project": credential.project.slug, "role": None, "scopes": credential.usable_scopes}]
    else:
        kind, name = "person", credential.user.email
        projects = [
            {"project": each.project.slug, "role": each.role, "scopes": sorted(ROLE_SCOPES[each.role])}
            for each in memberships_for(credential.user_id)
        ]
    return JsonResponse(
        {"kind": kind, "name": name, "projects": projects, "expires_at": credential.expires_at}
    )


@csrf_exempt
@require_POST
def logout(request: HttpRequest) -> HttpResponse:
    credential = presented_credential(request)
    if credential is None:
        raise unauthenticated()
    if isinstance(credential, ApiKey):
        raise Refusal("human_session_required", "A key has no login. Admins revoke keys under Settings.", 403)
    if isinstance(credential, ConnectedAgent):
        raise Refusal(
            "human_session_required", "An agent has no login. Send its token to /oauth/revoke.", 403
        )
    revoke_session(credential, Channel.CLI)
    return JsonResponse({"revoked": True})


@never_cache
@login_required
@require_http_methods(["GET", "HEAD", "POST"])
def session_list(request: HttpRequest) -> HttpResponse:
    mine = sessions().valid().filter(user=request.user).order_by("-pk")
    active = [each for each in mine if state_of(each) == "active"]
    if request.method != "POST":
        return render(request, "core/cli_sessions.html", {"sessions": active})
    chosen = next((each for each in active if str(each.pk) == request.POST.get("session")), None)
    if chosen:
        revoke_session(chosen, Channel.PORTAL)
    messages.info(request, "The session was revoked." if chosen else "That session had already ended.")
    return redirect("cli_sessions")
