"""The addresses of the pages about experiments."""

from evals.experiments import views
from portal.core.pages.routes import Section, Tab
from portal.core.scopes import Scope

WRITE = Scope.EVALS_WRITE
ONE = "experiments/<str:experiment_id>/"

tab = Tab(Section.EXPERIMENTS, "Experiments", Scope.EVALS_READ, Scope.TRACES_READ)
tab.page("experiments/", "experiments", views.experiments)
tab.page("new-experiment/", "create_experiment", views.create_experiment, writes=WRITE)
tab.page(ONE, "experiment", views.experiment)
tab.page(f"{ONE}case/", "experiment_case", views.experiment_case)
tab.page(f"{ONE}runs/", "experiment_bindings", views.bindings)
tab.page(f"{ONE}stop/", "cancel_experiment", views.cancel_experiment, writes=WRITE)
