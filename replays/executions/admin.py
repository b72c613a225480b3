"""Register the pages of replays, and what replays add to the pages and evidence of the lower apps."""

from evals.experiments.trials import sources as experiment_sources
from evals.gates.candidates import sources as gate_sources
from evals.results.blind_review import blinding
from portal.core.pages.routes import Section, Tab
from portal.core.scopes import Scope
from portal.runs.extensions import extensions
from replays.executions import evidence, trial_page, views
from replays.executions.records import find_replay, runs_of_same_scenes

tab = Tab(Section.REPLAYS, "Replays", Scope.EVALS_READ, Scope.TRACES_READ)
tab.page("replays/", "replays", views.replays)
tab.page("replays/new/", "create_replay", views.create_replay, writes=Scope.EVALS_WRITE)
tab.page("replays/compare/", "compare_replays", views.compare_replays)
tab.page("replays/<uuid:replay_id>/", "replay", views.replay)
tab.page("replays/<uuid:replay_id>/stop/", "cancel_replay", views.cancel_replay, writes=Scope.EVALS_WRITE)

blinding.siblings_of = runs_of_same_scenes
extensions.trial_parts = trial_page.trial_parts
extensions.overview_panels.insert(0, views.latest_replays)

experiment_sources.trial_conduct = evidence.trial_conduct
experiment_sources.replay_choices = evidence.replay_choices

gate_sources.find_replay = find_replay
gate_sources.replay = evidence.replay_side
gate_sources.fault_trials = evidence.fault_trial_runs
gate_sources.describe_trials = evidence.describe_trials
gate_sources.add_suites = evidence.add_suites
gate_sources.check_names = evidence.check_names
gate_sources.scene_names = evidence.scene_names
