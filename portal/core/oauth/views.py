"""The endpoints that an OAuth client calls, the consent page, and the pages that list and revoke agents."""

from collections.abc import Callable
from functools import wraps
from typing import Any
from uuid import UUID

from django import forms
from django.contrib import messages
from django.contrib.auth.decorators import login_required
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import redirect, render
from django.views.decorators.cache import never_cache
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_http_methods
from pydantic import ValidationError

from portal.core.actors import Actor, Channel, person_actor
from portal.core.allauth_overrides import within_rate_limit
from portal.core.authentication import base_url, memberships_of
from portal.core.models import Membership
from portal.core.oauth import clients, grants
from portal.core.oauth.agents import active_agents, disconnect
from portal.core.oauth.clients import AGENT_SCOPES, resource
from portal.core.oauth.grants import AuthorizationRequest
from portal.core.oauth.operations import ListConnectedAgents, RevokeConnectedAgent
from portal.core.pages.forms import WritePage
from portal.core.pages.routes import page_url, query_for
from portal.core.pagination import Paged
from portal.core.registry.invoke import read
from portal.core.scopes import KEY_SCOPES, ROLE_SCOPES, Scope
from replayproof.common.refusals import Refusal

JsonView = Callable[[HttpRequest], dict[str, Any]]
# The endpoints read no cookie, so a client that runs in any web page may call them.
CORS_HEADERS = {
    "Access-Control-Allow-Origin": "*",
    "Access-Control-Allow-Headers": "Authorization, Content-Type, MCP-Protocol-Version",
}


def endpoint(*methods: str, status: int = 200) -> Callable[[JsonView], Callable[..., HttpResponse]]:
    """Serve a function's result as JSON, and its refusal in OAuth's error format."""

    def decorate(answer: JsonView) -> Callable[..., HttpResponse]:
        @csrf_exempt
        @never_cache
        @require_http_methods([*methods, "OPTIONS"])
        @wraps(answer)
        def view(request: HttpRequest) -> HttpResponse:
            if request.method == "OPTIONS":
                return HttpResponse(status=204, headers=CORS_HEADERS)
            try:
                return JsonResponse(answer(request), status=status, headers=CORS_HEADERS)
            except Refusal as refusal:
                error = {"error": refusal.code, "error_description": refusal.message}
                return JsonResponse(error, status=refusal.status, headers=CORS_HEADERS | refusal.headers)

        return view

    return decorate


@endpoint("GET", "HEAD")
def serve_resource_metadata(request: HttpRequest) -> dict[str, Any]:
    return clients.resource_metadata(base_url(request))


@endpoint("GET", "HEAD")
def serve_server_metadata(request: HttpRequest) -> dict[str, Any]:
    return clients.server_metadata(base_url(request))


@endpoint("POST", status=201)
def register(request: HttpRequest) -> dict[str, Any]:
    body = request.read(clients.MAX_REGISTRATION_BYTES + 1)
    if len(body) > clients.MAX_REGISTRATION_BYTES:
        raise Refusal(
            "invalid_client_metadata", f"Send at most {clients.MAX_REGISTRATION_BYTES >> 10} KiB of JSON."
        )
    try:
        registration = clients.Registration.model_validate_json(body)
    except ValidationError as error:
        fault = error.errors()[0]
        field = fault["loc"][0] if fault["loc"] else "The body"
        code = "invalid_redirect_uri" if field == "redirect_uris" else "invalid_client_metadata"
        raise Refusal(code, f"{field}: {fault['msg'].removeprefix('Value error, ')}") from None
    if not within_rate_limit(request, "agent_registration"):
        message = "Too many clients registered. Try again in a minute."
        raise Refusal("temporarily_unavailable", message, 429, retry_after=60)
    return clients.register_client(registration)


@endpoint("POST")
def token(request: HttpRequest) -> dict[str, Any]:
    return grants.exchange_token(request)


@endpoint("POST")
def revoke(request: HttpRequest) -> dict[str, Any]:
    grants.revoke_token(request)
    return {}


class ConsentForm(forms.Form):
    def __init__(self, memberships: list[Membership], authorization: AuthorizationRequest, data: Any) -> None:
        super().__init__(data)
        self.memberships = {each.project.slug: each for each in memberships}
        projects = [(each.project.slug, f"{each.project.name}, as {each.role}") for each in memberships]
        several = len(projects) > 1
        self.fields["project"] = forms.ChoiceField(choices=[("", "Choose one")] * several + projects)
        held = {scope for each in memberships for scope in ROLE_SCOPES[each.role]}
        self.fields["scopes"] = forms.MultipleChoiceField(
            label="What it may do",
            choices=[
                (scope.value, f"{KEY_SCOPES[scope]} ({scope})") for scope in AGENT_SCOPES if scope in held
            ],
            initial=authorization.scopes,
            widget=forms.CheckboxSelectMultiple,
            help_text="It gets only those that your role in the project has." if several else "",
        )

    def clean(self) -> None:
        if self.errors:
            return
        self.membership = self.memberships[self.cleaned_data["project"]]
        # Keep only what the role has now, so that a later promotion does not silently widen the agent.
        self.granted = sorted(
            ROLE_SCOPES[self.membership.role] & set(map(Scope, self.cleaned_data["scopes"]))
        )
        if not {Scope.MCP_READ, Scope.MCP_WRITE}.intersection(self.granted):
            self.add_error("scopes", "Tick “Read through MCP”. Without it, the agent can do nothing.")


@never_cache
@login_required
@require_http_methods(["GET", "HEAD", "POST"])
def connect(request: HttpRequest) -> HttpResponse:
    authorization = AuthorizationRequest.of(request.GET, base_url(request))
    form = ConsentForm(list(memberships_of(request)), authorization, request.POST or None)
    granted = request.POST.get("action") == "grant"
    if request.method != "POST" or (granted and not form.is_valid()):
        return render(request, "oauth/consent.html", {"authorization": authorization, "form": form})
    onward = authorization.grant(form.membership, form.granted) if granted else authorization.deny()
    # Answer with a page that moves on. The CSP's form-action would block a redirect, and the client's own.
    context = {"authorization": authorization, "granted": granted, "onward": onward}
    response = render(request, "oauth/redirect.html", context)
    response["Refresh"] = f"0; url={onward}"
    return response


@never_cache
@login_required
@require_http_methods(["GET", "HEAD", "POST"])
def my_agents(request: HttpRequest) -> HttpResponse:
    mine = active_agents(user=request.user)
    if request.method != "POST":
        return render(request, "oauth/my_agents.html", {"agents": mine, "mcp": resource(base_url(request))})
    chosen = next((each for each in mine if str(each.agent_id) == request.POST.get("agent")), None)
    if chosen and chosen.membership:
        disconnect(chosen, person_actor(chosen.membership, Channel.PORTAL, base_url(request)))
    messages.info(request, "The agent was revoked." if chosen else "That agent had already ended.")
    return redirect("my_agents")


def project_agents(request: HttpRequest, actor: Actor) -> HttpResponse:
    listing = read(ListConnectedAgents(), actor, query_for(Paged, request))
    return render(request, "oauth/agents.html", {"listing": listing, "mcp": resource(actor.base_url)})


def revoke_agent(request: HttpRequest, actor: Actor, agent_id: UUID) -> HttpResponse:
    return WritePage(
        request=request,
        actor=actor,
        operation=RevokeConnectedAgent(),
        title="Revoke the agent",
        button="Revoke",
        back=page_url(actor, "connected_agents"),
    ).without_form({"agent_id": agent_id})
