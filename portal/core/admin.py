from portal.core.connected import pages as connected
from portal.core.pages.registry import Section, Tab
from portal.core.scopes import Scope
from portal.core.views import audit, keys, people

ADMIN = Scope.PROJECT_ADMIN

tab = Tab(Section.SETTINGS, "People", ADMIN)
tab.page("settings/people/", "people", people.people)
tab.page("settings/people/invite/", "invite", people.invite, writes=ADMIN)
tab.page("settings/people/role/", "change_role", people.change_role, writes=ADMIN)
tab.page("settings/people/remove/", "remove_member", people.remove_member, writes=ADMIN)
tab.page("settings/invitations/<uuid:invitation_id>/", "withdraw", people.withdraw_invitation, writes=ADMIN)

tab = Tab(Section.SETTINGS, "API keys", ADMIN)
tab.page("settings/keys/", "keys", keys.keys)
tab.page("settings/keys/new/", "create_key", keys.create_key, writes=ADMIN)
tab.page("settings/keys/<uuid:key_id>/revoke/", "revoke_key", keys.revoke_key, writes=ADMIN)

tab = Tab(Section.SETTINGS, "Connected agents", ADMIN)
tab.page("settings/agents/", "connected_agents", connected.project_agents)
tab.page("settings/agents/<uuid:agent_id>/revoke/", "revoke_agent", connected.revoke_agent, writes=ADMIN)

Tab(Section.SETTINGS, "Audit log", ADMIN).page("settings/audit/", "audit", audit.audit_log)
