"""Register the pages of suites."""

from portal.core.pages.routes import Section, Tab
from portal.core.scopes import Scope
from replays.suites import views

tab = Tab(Section.REPLAYS, "Suites", Scope.EVALS_READ, Scope.TRACES_READ)
tab.page("suites/", "suites", views.suites)
tab.page("suites/scenes/", "suite", views.suite)
