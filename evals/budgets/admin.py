"""Registers the settings pages for budgets, judge calls and the content policy."""

from evals.budgets import views
from portal.core.pages.routes import Section, Tab
from portal.core.scopes import Scope

READ, LIMITS = (Scope.EVALS_READ, Scope.TRACES_READ), Scope.LIMITS_WRITE

tab = Tab(Section.SETTINGS, "Budgets", *READ)
tab.page("settings/budgets/", "budgets", views.budgets)
tab.page("settings/budgets/budget/", "set_budget", views.set_budget, writes=LIMITS)
tab.page("settings/budgets/price/", "set_price", views.set_price, writes=LIMITS)
tab.page("settings/budgets/settle/", "settle_attempts", views.settle_attempts, writes=LIMITS)
tab.page("settings/budgets/operations/", "set_operation_limit", views.set_operation_limit, writes=LIMITS)

Tab(Section.SETTINGS, "Judge calls", *READ).page("settings/calls/", "attempts", views.attempts)

tab = Tab(Section.SETTINGS, "Content policy", *READ)
tab.page("settings/content-policy/", "content_policy", views.content_policy)
tab.page("settings/content-policy/change/", "set_content_policy", views.set_content_policy, writes=LIMITS)
