"""Registers the backfills' pages, and the run list's Score action."""

from evals.backfills import views
from portal.core.pages.routes import Section, Tab
from portal.core.scopes import Scope
from portal.runs.extensions import ListAction, extensions

READ, WRITE = (Scope.EVALS_READ, Scope.TRACES_READ), Scope.EVALS_WRITE

tab = Tab(Section.EVALUATORS, "Backfills", *READ)
tab.page("backfills/", "backfills", views.backfills)
tab.page("backfills/new/", "create_backfill", views.create_backfill, writes=WRITE)
tab.page("backfills/<uuid:backfill_id>/", "backfill", views.backfill)
tab.page("backfills/<uuid:backfill_id>/stop/", "cancel_backfill", views.cancel_backfill, writes=WRITE)
tab.page("backfills/<uuid:backfill_id>/retry/", "retry_backfill", views.retry_backfill, writes=WRITE)

extensions.list_actions.append(ListAction("Score", "create_backfill", WRITE))
