"""Registers the pages for members and invitations."""

from portal.core.pages.routes import Section, Tab
from portal.core.people import views
from portal.core.scopes import Scope

ADMIN = Scope.PROJECT_ADMIN

tab = Tab(Section.SETTINGS, "People", ADMIN)
tab.page("settings/people/", "people", views.people)
tab.page("settings/people/invite/", "invite", views.invite, writes=ADMIN)
tab.page("settings/people/role/", "change_role", views.change_role, writes=ADMIN)
tab.page("settings/people/remove/", "remove_member", views.remove_member, writes=ADMIN)
tab.page("settings/invitations/<uuid:invitation_id>/", "withdraw", views.withdraw_invitation, writes=ADMIN)
