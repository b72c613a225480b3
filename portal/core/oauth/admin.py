"""Registers the pages on which admins see and revoke connected agents."""

from portal.core.oauth import views
from portal.core.pages.routes import Section, Tab
from portal.core.scopes import Scope

ADMIN = Scope.PROJECT_ADMIN

tab = Tab(Section.SETTINGS, "Connected agents", ADMIN)
tab.page("settings/agents/", "connected_agents", views.project_agents)
tab.page("settings/agents/<uuid:agent_id>/revoke/", "revoke_agent", views.revoke_agent, writes=ADMIN)
