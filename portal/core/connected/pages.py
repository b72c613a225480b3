"""The consent page, a person's own agents, and a project's agents for its admins."""

from typing import Any
from uuid import UUID

from django import forms
from django.contrib import messages
from django.contrib.auth.decorators import login_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_http_methods

from portal.core.actors import Actor, Channel, person_actor
from portal.core.authentication import base_url, memberships_of
from portal.core.connected.agents import active_agents, disconnect
from portal.core.connected.consent import Asking
from portal.core.connected.discovery import AGENT_SCOPES, resource
from portal.core.connected.operations import ListConnectedAgents, RevokeConnectedAgent
from portal.core.models import Membership
from portal.core.pages.addresses import page_url, query_for
from portal.core.pages.writing import WritePage
from portal.core.paging import Paged
from portal.core.registry.invoke import read
from portal.core.scopes import KEY_SCOPES, ROLE_SCOPES, Scope


class ConsentForm(forms.Form):
    def __init__(self, memberships: list[Membership], asking: Asking, data: Any) -> None:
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
            initial=asking.scopes,
            widget=forms.CheckboxSelectMultiple,
            help_text="It gets only those that your role in the project has." if several else "",
        )

    def clean(self) -> None:
        if self.errors:
            return
        self.membership = self.memberships[self.cleaned_data["project"]]
        # Cut now, so that a later promotion does not widen the agent unasked.
        self.granted = sorted(
            ROLE_SCOPES[self.membership.role] & set(map(Scope, self.cleaned_data["scopes"]))
        )
        if not {Scope.MCP_READ, Scope.MCP_WRITE}.intersection(self.granted):
            self.add_error("scopes", "Tick “Read through MCP”. Without it, the agent can do nothing.")


@never_cache
@login_required
@require_http_methods(["GET", "HEAD", "POST"])
def connect(request: HttpRequest) -> HttpResponse:
    asking = Asking.of(request.GET, base_url(request))
    form = ConsentForm(list(memberships_of(request)), asking, request.POST or None)
    granted = request.POST.get("action") == "grant"
    if request.method != "POST" or (granted and not form.is_valid()):
        return render(request, "connected/consent.html", {"asking": asking, "form": form})
    onward = asking.grant(form.membership, form.granted) if granted else asking.deny()
    # Not a redirect: the CSP's form-action would apply to it, and to each further one that the client makes.
    context = {"asking": asking, "granted": granted, "onward": onward}
    response = render(request, "connected/returning.html", context)
    response["Refresh"] = f"0; url={onward}"
    return response


@never_cache
@login_required
@require_http_methods(["GET", "HEAD", "POST"])
def my_agents(request: HttpRequest) -> HttpResponse:
    mine = active_agents(user=request.user)
    if request.method != "POST":
        return render(request, "connected/mine.html", {"agents": mine, "mcp": resource(base_url(request))})
    chosen = next((each for each in mine if str(each.agent_id) == request.POST.get("agent")), None)
    if chosen and chosen.membership:
        disconnect(chosen, person_actor(chosen.membership, Channel.PORTAL, base_url(request)))
    messages.info(request, "The agent was revoked." if chosen else "That agent had already ended.")
    return redirect("my_agents")


def project_agents(request: HttpRequest, actor: Actor) -> HttpResponse:
    listing = read(ListConnectedAgents(), actor, query_for(Paged, request))
    return render(request, "connected/agents.html", {"listing": listing, "mcp": resource(actor.base_url)})


def revoke_agent(request: HttpRequest, actor: Actor, agent_id: UUID) -> HttpResponse:
    return WritePage(
        request=request,
        actor=actor,
        operation=RevokeConnectedAgent(),
        title="Revoke the agent",
        button="Revoke",
        back=page_url(actor, "connected_agents"),
    ).without_form({"agent_id": agent_id})
