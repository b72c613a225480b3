from functools import partial

from portal.core.pages.routes import Section, Tab
from portal.core.scopes import Scope
from portal.runs import views
from portal.runs.erasure import views as erasure
from portal.runs.models import Erasure

Tab(Section.OVERVIEW, "Overview", Scope.TRACES_READ).page("", "overview", views.overview)

tab = Tab(Section.RUNS, "Runs", Scope.TRACES_READ)
tab.page("runs/", "runs", views.runs)
tab.page("runs/<path:run_id>/", "run", views.run_proof)

tab = Tab(Section.RUNS, "Conversations", Scope.TRACES_READ)
tab.page("conversations/", "conversations", views.conversations)
tab.page("conversation/", "conversation", views.conversation_proof)

tab = Tab(Section.RUNS, "Upload", Scope.TRACES_READ)
tab.page("upload/", "upload", views.upload, writes=Scope.TRACES_WRITE)

ERASE = Scope.TRACES_ERASE
tab = Tab(Section.SETTINGS, "Retention and erasure", ERASE)
tab.page("settings/erasures/", "erasures", erasure.erasures)
tab.page("settings/erasures/<uuid:erasure_id>/", "erasure", erasure.erasure)
tab.page("settings/retention/", "set_retention", erasure.set_retention, writes=ERASE)
for kind in Erasure.Kind.values:
    tab.page(f"settings/erase-{kind}/", f"erase_{kind}", partial(erasure.erase, kind), writes=ERASE)
