"""The pages for API keys."""

from portal.core.keys.views import create_key, keys, revoke_key
from portal.core.pages.routes import Section, Tab
from portal.core.scopes import Scope

tab = Tab(Section.SETTINGS, "API keys", Scope.PROJECT_ADMIN)
tab.page("settings/keys/", "keys", keys)
tab.page("settings/keys/new/", "create_key", create_key, writes=Scope.PROJECT_ADMIN)
tab.page("settings/keys/<uuid:key_id>/revoke/", "revoke_key", revoke_key, writes=Scope.PROJECT_ADMIN)
