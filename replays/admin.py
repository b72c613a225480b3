"""The pages of suites and replays."""

from portal.core.pages.registry import Section, Tab
from portal.core.scopes import Scope
from replays.suites import views as suites

tab = Tab(Section.REPLAYS, "Suites", Scope.EVALS_READ, Scope.TRACES_READ)
tab.page("suites/", "suites", suites.suites)
tab.page("suites/scenes/", "suite", suites.suite)
