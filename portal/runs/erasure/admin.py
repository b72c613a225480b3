"""The addresses of the pages about retention and erasure."""

from functools import partial

from portal.core.pages.routes import Section, Tab
from portal.core.scopes import Scope
from portal.runs.erasure import views
from portal.runs.models import Erasure

ERASE = Scope.TRACES_ERASE
tab = Tab(Section.SETTINGS, "Retention and erasure", ERASE)
tab.page("settings/erasures/", "erasures", views.erasures)
tab.page("settings/erasures/<uuid:erasure_id>/", "erasure", views.erasure)
tab.page("settings/retention/", "set_retention", views.set_retention, writes=ERASE)
for kind in Erasure.Kind.values:
    tab.page(f"settings/erase-{kind}/", f"erase_{kind}", partial(views.erase, kind), writes=ERASE)
