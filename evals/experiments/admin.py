"""The addresses of the pages about experiments."""

from evals.experiments import views
from portal.core.pages.routes import Section, Tab
from portal.core.scopes import Scope

tab, write = (
    Tab(Section.EXPERIMENTS, "Experiments", Scope.EVALS_READ, Scope.TRACES_READ),
    Scope.EVALS_WRITE,
)
one = "experiments/<str:experiment_id>/"
tab.page("experiments/", "experiments", views.experiments)
tab.page("new-experiment/", "create_experiment", views.create_experiment, writes=write)
tab.page(one, "experiment", views.experiment)
tab.page(f"{one}case/", "experiment_case", views.experiment_case)
tab.page(f"{one}runs/", "experiment_bindings", views.bindings)
tab.page(f"{one}stop/", "cancel_experiment", views.cancel_experiment, writes=write)
