"""The pages that set retention, start an erasure and show its progress."""

from functools import partial

from portal.core.pages.routes import Section, Tab
from portal.core.scopes import Scope
from portal.runs.erasure.views import erase, erasure, erasures, set_retention
from portal.runs.models import Erasure

ERASE = Scope.TRACES_ERASE
tab = Tab(Section.SETTINGS, "Retention and erasure", ERASE)
tab.page("settings/erasures/", "erasures", erasures)
tab.page("settings/erasures/<uuid:erasure_id>/", "erasure", erasure)
tab.page("settings/retention/", "set_retention", set_retention, writes=ERASE)
for kind in Erasure.Kind.values:
    tab.page(f"settings/erase-{kind}/", f"erase_{kind}", partial(erase, kind), writes=ERASE)
