"""The pages on which admins see and revoke a project's connected agents."""

from uuid import UUID

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from portal.core.actors import Actor
from portal.core.oauth.clients import resource
from portal.core.oauth.operations import ListConnectedAgents, RevokeConnectedAgent
from portal.core.pages.forms import WritePage
from portal.core.pages.routes import Section, Tab, page_url, query_for
from portal.core.pagination import Paged
from portal.core.registry.invoke import read
from portal.core.scopes import Scope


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


tab = Tab(Section.SETTINGS, "Connected agents", Scope.PROJECT_ADMIN)
tab.page("settings/agents/", "connected_agents", project_agents)
tab.page("settings/agents/<uuid:agent_id>/revoke/", "revoke_agent", revoke_agent, writes=Scope.PROJECT_ADMIN)
