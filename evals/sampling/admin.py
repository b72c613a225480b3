"""Registers the pages of sampling rules and their jobs."""

from evals.sampling import views
from evals.sampling.reasons import REASONS
from portal.core.pages.forms import REMEDY_PAGES
from portal.core.pages.routes import Section, Tab
from portal.core.scopes import Scope

READ, WRITE = (Scope.EVALS_READ, Scope.TRACES_READ), Scope.EVALS_WRITE

tab = Tab(Section.EVALUATORS, "Sampling", *READ)
tab.page("sampling/", "sampling_rules", views.sampling_rules)
tab.page("sampling/new/", "create_rule", views.set_rule, writes=WRITE)
tab.page("sampling/<uuid:rule_id>/", "change_rule", views.set_rule, writes=WRITE)
tab.page("sampling/<uuid:rule_id>/delete/", "delete_rule", views.delete_rule, writes=WRITE)

Tab(Section.EVALUATORS, "Jobs", *READ).page("jobs/", "jobs", views.jobs)

REMEDY_PAGES.update({code: reason.page for code, reason in REASONS.items() if reason.page})
