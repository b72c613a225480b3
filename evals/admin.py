from evals.run_scores import RunScores
from evals.views import backfills, builder, evaluators, panels, results, scoring
from portal.core.pages.registry import Section, Tab
from portal.core.scopes import Scope
from portal.runs.extensions import ListAction, extensions

READ, WRITE = (Scope.EVALS_READ, Scope.TRACES_READ), Scope.EVALS_WRITE

tab = Tab(Section.EVALUATORS, "Evaluators", *READ)
tab.page("evaluators/", "evaluators", evaluators.evaluators)
tab.page("evaluators/<str:evaluator_id>/", "evaluator", evaluators.evaluator)
tab.page("evaluators/<str:evaluator_id>/compare/", "compare_versions", evaluators.compare_versions)
tab.page("evaluators/<str:evaluator_id>/next/", "next_version", builder.next_version, writes=WRITE)
tab.page("new-evaluator/", "create_evaluator", builder.create_evaluator, writes=WRITE)
tab.page("starter-evaluators/", "add_starters", builder.add_starters, writes=WRITE)
tab.page("score/", "evaluate", scoring.evaluate, writes=WRITE)

Tab(Section.EVALUATORS, "Results", *READ).page("results/", "results", results.results)
Tab(Section.EVALUATORS, "No evidence", *READ).page("unmeasurable/", "unmeasurable", results.unmeasurable)

tab = Tab(Section.EVALUATORS, "Backfills", *READ)
tab.page("backfills/", "backfills", backfills.backfills)
tab.page("backfills/new/", "create_backfill", scoring.create_backfill, writes=WRITE)
tab.page("backfills/<uuid:backfill_id>/", "backfill", backfills.backfill)

extensions.scores = RunScores()
extensions.proof_panels.append(panels.stored_scores)
extensions.overview_panels.append(panels.metric_cards)
extensions.list_actions.append(ListAction("Score", "create_backfill", WRITE))
