"""The pages on which admins see and revoke a project's connected agents."""

from portal.core.oauth.views import project_agents, revoke_agent
from portal.core.pages.routes import Section, Tab
from portal.core.scopes import Scope

tab = Tab(Section.SETTINGS, "Connected agents", Scope.PROJECT_ADMIN)
tab.page("settings/agents/", "connected_agents", project_agents)
tab.page("settings/agents/<uuid:agent_id>/revoke/", "revoke_agent", revoke_agent, writes=Scope.PROJECT_ADMIN)
