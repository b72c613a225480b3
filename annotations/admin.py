"""The review pages, and what this app adds to the pages and gates of the apps below it."""

from annotations.blind_review import before_showing_scores, is_recording
from annotations.calibration import views as calibration_views
from annotations.calibration.queries import label_from_audit
from annotations.judgments import review_page
from annotations.judgments import views as judgment_views
from annotations.queues import views as queue_views
from annotations.queues.assignments import effects_of_leaving
from annotations.rubrics import views as rubric_views
from evals.gates.candidates import sources
from evals.results.blind_review import blinding
from evals.results.panels import METRIC_NOTES
from portal.core.pages.routes import Section, Tab
from portal.core.people.operations import ROLE_EFFECTS
from portal.core.scopes import Scope
from portal.runs.extensions import ListAction, extensions

READ = (Scope.SCORES_READ, Scope.EVALS_READ, Scope.TRACES_READ)
JUDGE, MANAGE = Scope.SCORES_WRITE, Scope.EVALS_WRITE

tab = Tab(Section.REVIEW, "Queues", *READ)
tab.page("queues/", "queues", queue_views.queues)
tab.page("queues/new/", "create_queue", queue_views.create_queue, writes=MANAGE)
tab.page("queues/add/", "fill_queue", queue_views.fill_queue, writes=MANAGE)
tab.page("queues/<uuid:queue_id>/", "queue", queue_views.queue)
tab.page("queues/<uuid:queue_id>/change/", "update_queue", queue_views.update_queue, writes=MANAGE)
tab.page(
    "queues/<uuid:queue_id>/dataset/", "add_reviewed_cases", queue_views.add_reviewed_cases, writes=MANAGE
)
tab.page("queues/<uuid:queue_id>/review/", "review", review_page.review, writes=JUDGE)

tab = Tab(Section.REVIEW, "Labels", *READ)
tab.page("labels/", "labels", judgment_views.labels)
tab.page("labels/export/", "export_labels", judgment_views.export_labels)
tab.page("labels/new/", "annotate", judgment_views.annotate, writes=JUDGE)

tab = Tab(Section.REVIEW, "Judges against people", *READ)
tab.page("calibration/", "calibrations", calibration_views.calibrations)
tab.page("calibration/<str:evaluator_id>/", "calibration", calibration_views.calibration)
tab.page("calibration/<str:evaluator_id>/cell/", "calibration_cell", calibration_views.cell)
tab.page("audits/new/", "create_audit", queue_views.create_audit, writes=MANAGE)

tab = Tab(Section.REVIEW, "Rubrics", *READ)
tab.page("rubrics/", "rubrics", rubric_views.rubrics)
tab.page("rubrics/<str:rubric_id>/", "rubric", rubric_views.rubric)
tab.page("new-rubric/", "create_rubric", rubric_views.create_rubric, writes=MANAGE)

blinding.hidden_from = before_showing_scores
blinding.is_recording = is_recording
sources.audit = label_from_audit
extensions.proof_panels.append(judgment_views.human_judgments)
extensions.overview_panels.insert(0, queue_views.waiting_for_you)
extensions.list_actions.append(ListAction("Queue", "fill_queue", MANAGE))
ROLE_EFFECTS.append(effects_of_leaving)
METRIC_NOTES.append(calibration_views.corrected_notes)
