"""Register the evaluators' pages."""

from evals.evaluators import views
from evals.evaluators.queries import version_label
from evals.results.views import evaluate
from evals.scoring.kinds import kind_label
from portal.core.pages.routes import Section, Tab
from portal.core.pages.template_tags import REFERENCE_LABELS, VALUE_LABELS
from portal.core.scopes import Scope

READ, WRITE = (Scope.EVALS_READ, Scope.TRACES_READ), Scope.EVALS_WRITE

tab = Tab(Section.EVALUATORS, "Evaluators", *READ)
tab.page("evaluators/", "evaluators", views.evaluators)
tab.page("evaluators/<str:evaluator_id>/", "evaluator", views.evaluator)
tab.page("evaluators/<str:evaluator_id>/compare/", "compare_versions", views.compare_versions)
tab.page("evaluators/<str:evaluator_id>/next/", "next_version", views.next_version, writes=WRITE)
tab.page("new-evaluator/", "create_evaluator", views.create_evaluator, writes=WRITE)
tab.page("starter-evaluators/", "add_starters", views.add_starters, writes=WRITE)
tab.page("score/", "evaluate", evaluate, writes=WRITE)

VALUE_LABELS.append(kind_label)
REFERENCE_LABELS.append(version_label)
