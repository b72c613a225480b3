"""The addresses of the pages about gates."""

from evals.gates import views
from portal.core.pages.routes import Section, Tab
from portal.core.scopes import Scope

READ, WRITE = (Scope.EVALS_READ, Scope.TRACES_READ), Scope.EVALS_WRITE

tab = Tab(Section.GATES, "Gates", *READ)
tab.page("gates/", "gates", views.gates)
tab.page("gates/<str:gate_id>/", "gate", views.gate)
tab.page("gates/<str:gate_id>/next/", "next_gate_version", views.create_gate, writes=WRITE)
tab.page("new-gate/", "create_gate", views.create_gate, writes=WRITE)

tab = Tab(Section.GATES, "Decisions", *READ)
tab.page("decisions/", "gate_decisions", views.decisions)
tab.page("decisions/new/", "check_gate", views.check_gate, writes=WRITE)
tab.page("decisions/<uuid:decision_id>/", "gate_decision", views.decision)
tab.page("decisions/<uuid:decision_id>/evidence/", "gate_evidence", views.evidence)
tab.page("decisions/<uuid:decision_id>/export/", "export_gate_decision", views.export_decision)

Tab(Section.GATES, "Releases", *READ).page("releases/", "release_series", views.release_series)
