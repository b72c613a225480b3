"""The pages of suites and replays."""

from evals.results.blind_review import blinding
from portal.core.pages.routes import Section, Tab
from portal.core.scopes import Scope
from portal.runs.extensions import extensions
from replays.executions import views
from replays.executions.evidence import offer_to_experiments, offer_to_gates
from replays.executions.records import siblings_of
from replays.suites import views as suites

tab = Tab(Section.REPLAYS, "Replays", Scope.EVALS_READ, Scope.TRACES_READ)
tab.page("replays/", "replays", views.replays)
tab.page("replays/new/", "create_replay", views.create_replay, writes=Scope.EVALS_WRITE)
tab.page("replays/compare/", "compare_replays", views.compare_replays)
tab.page("replays/<uuid:replay_id>/", "replay", views.replay)
tab.page("replays/<uuid:replay_id>/stop/", "cancel_replay", views.cancel_replay, writes=Scope.EVALS_WRITE)

tab = Tab(Section.REPLAYS, "Suites", Scope.EVALS_READ, Scope.TRACES_READ)
tab.page("suites/", "suites", suites.suites)
tab.page("suites/scenes/", "suite", suites.suite)

blinding.siblings_of = siblings_of
extensions.trial_parts = views.trial_parts
extensions.overview_panels.insert(0, views.latest_replays)

offer_to_experiments()
offer_to_gates()
