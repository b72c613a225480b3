from portal.core.pages.registry import Section, Tab
from portal.core.scopes import Scope
from portal.runs.views import lists, overview, proof, upload

Tab(Section.OVERVIEW, "Overview", Scope.TRACES_READ).page("", "overview", overview.overview)

tab = Tab(Section.RUNS, "Runs", Scope.TRACES_READ)
tab.page("runs/", "runs", lists.runs)
tab.page("runs/<path:run_id>/", "run", proof.run_proof)

tab = Tab(Section.RUNS, "Conversations", Scope.TRACES_READ)
tab.page("conversations/", "conversations", lists.conversations)
tab.page("conversation/", "conversation", proof.conversation_proof)

tab = Tab(Section.RUNS, "Upload", Scope.TRACES_READ)
tab.page("upload/", "upload", upload.upload, writes=Scope.TRACES_WRITE)
