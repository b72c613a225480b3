"""Register the pages of replays, and what replays add to the pages and evidence of the lower apps."""

from evals.results.blind_review import blinding
from portal.core.pages.routes import Section, Tab
from portal.core.scopes import Scope
from portal.runs.extensions import extensions
from replays.executions import views
from replays.executions.evidence import register_with_experiments, register_with_gates
from replays.executions.records import runs_of_same_scenes

tab = Tab(Section.REPLAYS, "Replays", Scope.EVALS_READ, Scope.TRACES_READ)
tab.page("replays/", "replays", views.replays)
tab.page("replays/new/", "create_replay", views.create_replay, writes=Scope.EVALS_WRITE)
tab.page("replays/compare/", "compare_replays", views.compare_replays)
tab.page("replays/<uuid:replay_id>/", "replay", views.replay)
tab.page("replays/<uuid:replay_id>/stop/", "cancel_replay", views.cancel_replay, writes=Scope.EVALS_WRITE)

blinding.siblings_of = runs_of_same_scenes
extensions.trial_parts = views.trial_parts
extensions.overview_panels.insert(0, views.latest_replays)

register_with_experiments()
register_with_gates()
