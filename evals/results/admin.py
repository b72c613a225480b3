"""Registers the lists of results, and the scores that the pages of runs show."""

from evals.results import panels, views
from evals.results.panels import RunScores
from portal.core.pages.routes import Section, Tab
from portal.core.scopes import Scope
from portal.runs.extensions import extensions

READ = (Scope.EVALS_READ, Scope.TRACES_READ)

Tab(Section.EVALUATORS, "Results", *READ).page("results/", "results", views.results)
Tab(Section.EVALUATORS, "No verdict", *READ).page("unmeasurable/", "unmeasurable", views.unmeasurable)

extensions.scores = RunScores()
extensions.proof_panels.append(panels.stored_scores)
extensions.scoring_steps = panels.scoring_steps
extensions.overview_panels += [panels.automatic_scoring, panels.metric_cards]
