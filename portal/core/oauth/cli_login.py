"""Serves `replayproof login` (the device flow, RFC 8628), `whoami`, `logout` and the list of sessions."""

import json
from typing import Any

from allauth.idp.oidc import views as oidc
from allauth.idp.oidc.models import Client
from django.contrib import messages
from django.contrib.auth.decorators import login_required
from django.core.cache import cache
from django.db import transaction
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils import timezone
from django.views.decorators.cache import never_cache
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_http_methods, require_POST, require_safe

from portal.core.actors import Channel
from portal.core.allauth_overrides import lock_device_codes, within_rate_limit
from portal.core.authentication import (
    base_url,
    memberships_for,
    presented_credential,
    secret_digest,
    unauthenticated,
)
from portal.core.models import ApiKey, ConnectedAgent
from portal.core.oauth import cli_sessions
from portal.core.oauth.cli_sessions import revoke_session, sessions, state_of
from portal.core.scopes import ROLE_SCOPES
from replayproof.common.refusals import Refusal
from replayproof.common.wire import LOGIN_CLIENT_ID


@csrf_exempt
@never_cache
@require_POST
def issue_code(request: HttpRequest) -> HttpResponse:
    if request.POST.get("client_id") != LOGIN_CLIENT_ID:
        return _error("invalid_client", f"Send client_id={LOGIN_CLIENT_ID} as a form.")
    # Anyone may ask, and each code takes room in the cache.
    if not within_rate_limit(request, "device_code"):
        return _error("slow_down", "Too many logins were started. Try again in a minute.", 429)
    cli_sessions.ensure_client()
    response: HttpResponse = oidc.device_code(request)
    if response.status_code != 200:
        return response
    code = json.loads(response.content)
    cache.set(_issue_key(code["device_code"]), timezone.now(), code["expires_in"])
    # allauth builds these from the request, which behind a proxy is not the public address.
    page = base_url(request) + reverse("idp:oidc:device_authorization")
    links = {"verification_uri": page, "verification_uri_complete": f"{page}?code={code['user_code']}"}
    return JsonResponse(code | links)


@never_cache
@require_http_methods(["GET", "HEAD", "POST"])
def approve_code(request: HttpRequest) -> HttpResponse:
    response: HttpResponse
    with transaction.atomic():
        if request.method == "POST":
            lock_device_codes(LOGIN_CLIENT_ID)
        response = oidc.device_authorization(request)
    return response


@csrf_exempt
@never_cache
@require_POST
@transaction.atomic
def redeem_code(request: HttpRequest) -> HttpResponse:
    if request.POST.get("client_id") != LOGIN_CLIENT_ID:
        return _error("invalid_client", f"Send client_id={LOGIN_CLIENT_ID} as a form.")
    if request.POST.get("grant_type") != Client.GrantType.DEVICE_CODE:
        return _error("unsupported_grant_type", "Only the device flow is served. Run `replayproof login`.")
    if not request.POST.get("device_code", "").isalnum():
        return _error("invalid_request", "Send the device_code as it was issued.")
    lock_device_codes(LOGIN_CLIENT_ID)
    response: HttpResponse = oidc.token(request)
    if response.status_code != 200:
        return response
    secret = json.loads(response.content)["access_token"]
    session: Any = cli_sessions.find_session(secret)
    # allauth's approval survives a new password, so an earlier holder's approval would open the account.
    issued_at = cache.get(_issue_key(request.POST["device_code"]))
    handed_over_at = session.user.handed_over_at
    if handed_over_at and not (issued_at and issued_at > handed_over_at):
        session.delete()
        return _error(
            "expired_token", "The account changed since this code was made. Run `replayproof login`."
        )
    cli_sessions.begin_session(session, request.POST.get("machine", ""))
    seconds = int(cli_sessions.LIFETIME.total_seconds())
    return JsonResponse({"access_token": secret, "token_type": "Bearer", "expires_in": seconds})


def _issue_key(device_code: str) -> str:
    return f"device-code-issued:{secret_digest(device_code)}"


def _error(code: str, description: str, status: int = 400) -> HttpResponse:
    return JsonResponse({"error": code, "error_description": description}, status=status)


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
        return render(request, "oauth/cli_sessions.html", {"sessions": active})
    chosen = next((each for each in active if str(each.pk) == request.POST.get("session")), None)
    if chosen:
        revoke_session(chosen, Channel.PORTAL)
    messages.info(request, "The session was revoked." if chosen else "That session had already ended.")
    return redirect("cli_sessions")
