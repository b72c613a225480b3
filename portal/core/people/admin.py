"""The pages on which admins manage a project's members and invitations."""

from portal.core.pages.routes import Section, Tab
from portal.core.people.views import change_role, invite, people, remove_member, withdraw_invitation
from portal.core.scopes import Scope

ADMIN = Scope.PROJECT_ADMIN

tab = Tab(Section.SETTINGS, "People", ADMIN)
tab.page("settings/people/", "people", people)
tab.page("settings/people/invite/", "invite", invite, writes=ADMIN)
tab.page("settings/people/role/", "change_role", change_role, writes=ADMIN)
tab.page("settings/people/remove/", "remove_member", remove_member, writes=ADMIN)
tab.page("settings/invitations/<uuid:invitation_id>/", "withdraw", withdraw_invitation, writes=ADMIN)
