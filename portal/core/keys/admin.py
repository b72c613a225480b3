"""Registers the pages for API keys."""

from portal.core.keys import views
from portal.core.pages.routes import Section, Tab
from portal.core.scopes import Scope

ADMIN = Scope.PROJECT_ADMIN

tab = Tab(Section.SETTINGS, "API keys", ADMIN)
tab.page("settings/keys/", "keys", views.keys)
tab.page("settings/keys/new/", "create_key", views.create_key, writes=ADMIN)
tab.page("settings/keys/<uuid:key_id>/revoke/", "revoke_key", views.revoke_key, writes=ADMIN)
