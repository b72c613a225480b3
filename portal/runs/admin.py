"""Registers the overview, the lists of runs and conversations, their proof pages and the upload page."""

from portal.core.pages.routes import Section, Tab
from portal.core.scopes import Scope
from portal.runs import views

Tab(Section.OVERVIEW, "Overview", Scope.TRACES_READ).page("", "overview", views.overview)

tab = Tab(Section.RUNS, "Runs", Scope.TRACES_READ)
tab.page("runs/", "runs", views.runs)
tab.page("runs/<path:run_id>/", "run", views.run_proof)

tab = Tab(Section.RUNS, "Conversations", Scope.TRACES_READ)
tab.page("conversations/", "conversations", views.conversations)
tab.page("conversation/", "conversation", views.conversation_proof)

tab = Tab(Section.RUNS, "Upload", Scope.TRACES_READ)
tab.page("upload/", "upload", views.upload, writes=Scope.TRACES_WRITE)
