from evals.backfills import views as backfill_views
from evals.budgets import views as budget_views
from evals.evaluators import builder, views
from evals.results import panels
from evals.results import views as result_views
from evals.results.run_list import RunScores
from evals.sampling import views as sampling_views
from evals.sampling.reasons import REASONS
from portal.core.pages.remedies import REMEDY_PAGES
from portal.core.pages.routes import Section, Tab
from portal.core.scopes import Scope
from portal.runs.extensions import ListAction, extensions

READ, WRITE = (Scope.EVALS_READ, Scope.TRACES_READ), Scope.EVALS_WRITE
LIMITS = Scope.LIMITS_WRITE

tab = Tab(Section.EVALUATORS, "Evaluators", *READ)
tab.page("evaluators/", "evaluators", views.evaluators)
tab.page("evaluators/<str:evaluator_id>/", "evaluator", views.evaluator)
tab.page("evaluators/<str:evaluator_id>/compare/", "compare_versions", views.compare_versions)
tab.page("evaluators/<str:evaluator_id>/next/", "next_version", builder.next_version, writes=WRITE)
tab.page("new-evaluator/", "create_evaluator", builder.create_evaluator, writes=WRITE)
tab.page("starter-evaluators/", "add_starters", builder.add_starters, writes=WRITE)
tab.page("score/", "evaluate", result_views.evaluate, writes=WRITE)

Tab(Section.EVALUATORS, "Results", *READ).page("results/", "results", result_views.results)
Tab(Section.EVALUATORS, "No verdict", *READ).page("unmeasurable/", "unmeasurable", result_views.unmeasurable)

tab = Tab(Section.EVALUATORS, "Backfills", *READ)
tab.page("backfills/", "backfills", backfill_views.backfills)
tab.page("backfills/new/", "create_backfill", backfill_views.create_backfill, writes=WRITE)
tab.page("backfills/<uuid:backfill_id>/", "backfill", backfill_views.backfill)
tab.page(
    "backfills/<uuid:backfill_id>/stop/", "cancel_backfill", backfill_views.cancel_backfill, writes=WRITE
)
tab.page("backfills/<uuid:backfill_id>/retry/", "retry_backfill", backfill_views.retry_backfill, writes=WRITE)

tab = Tab(Section.EVALUATORS, "Sampling", *READ)
tab.page("sampling/", "sampling_rules", sampling_views.sampling_rules)
tab.page("sampling/new/", "create_rule", sampling_views.set_rule, writes=WRITE)
tab.page("sampling/<uuid:rule_id>/", "change_rule", sampling_views.set_rule, writes=WRITE)
tab.page("sampling/<uuid:rule_id>/delete/", "delete_rule", sampling_views.delete_rule, writes=WRITE)

Tab(Section.EVALUATORS, "Jobs", *READ).page("jobs/", "jobs", sampling_views.jobs)

tab = Tab(Section.SETTINGS, "Budgets", *READ)
tab.page("settings/budgets/", "budgets", budget_views.budgets)
tab.page("settings/budgets/budget/", "set_budget", budget_views.set_budget, writes=LIMITS)
tab.page("settings/budgets/price/", "set_price", budget_views.set_price, writes=LIMITS)
tab.page("settings/budgets/settle/", "settle_attempts", budget_views.settle_attempts, writes=LIMITS)
tab.page(
    "settings/budgets/operations/", "set_operation_limit", budget_views.set_operation_limit, writes=LIMITS
)

Tab(Section.SETTINGS, "Judge calls", *READ).page("settings/calls/", "attempts", budget_views.attempts)

tab = Tab(Section.SETTINGS, "Content policy", *READ)
tab.page("settings/content-policy/", "content_policy", budget_views.content_policy)
tab.page(
    "settings/content-policy/change/", "set_content_policy", budget_views.set_content_policy, writes=LIMITS
)

extensions.scores = RunScores()
extensions.proof_panels.append(panels.stored_scores)
extensions.scoring_steps = panels.scoring_steps
extensions.overview_panels += [panels.automatic_scoring, panels.metric_cards]
extensions.list_actions.append(ListAction("Score", "create_backfill", WRITE))
REMEDY_PAGES.update({code: reason.page for code, reason in REASONS.items() if reason.page})
