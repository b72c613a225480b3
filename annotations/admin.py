from annotations.blinding import before_showing_scores, is_recording
from annotations.gate_evidence import label_from_audit
from annotations.stranding import effects_of_leaving
from annotations.views import calibration, datasets, desk, judgments, managing, queues, rubrics
from evals.gates.sources import sources
from evals.results.blind_review import blinding
from evals.results.panels import METRIC_NOTES
from portal.core.pages.routes import Section, Tab
from portal.core.people.operations import ROLE_EFFECTS
from portal.core.scopes import Scope
from portal.runs.extensions import ListAction, extensions

READ = (Scope.SCORES_READ, Scope.EVALS_READ, Scope.TRACES_READ)
JUDGE, MANAGE = Scope.SCORES_WRITE, Scope.EVALS_WRITE

tab = Tab(Section.REVIEW, "Queues", *READ)
tab.page("queues/", "queues", queues.queues)
tab.page("queues/new/", "create_queue", managing.create_queue, writes=MANAGE)
tab.page("queues/add/", "fill_queue", managing.fill_queue, writes=MANAGE)
tab.page("queues/<uuid:queue_id>/", "queue", queues.queue)
tab.page("queues/<uuid:queue_id>/change/", "update_queue", managing.update_queue, writes=MANAGE)
tab.page("queues/<uuid:queue_id>/dataset/", "add_reviewed_cases", datasets.add_reviewed_cases, writes=MANAGE)
tab.page("queues/<uuid:queue_id>/review/", "review", desk.review, writes=JUDGE)

tab = Tab(Section.REVIEW, "Labels", *READ)
tab.page("labels/", "labels", judgments.labels)
tab.page("labels/export/", "export_labels", judgments.export_labels)
tab.page("labels/new/", "annotate", judgments.annotate, writes=JUDGE)

tab = Tab(Section.REVIEW, "Judges against people", *READ)
tab.page("calibration/", "calibrations", calibration.calibrations)
tab.page("calibration/<str:evaluator_id>/", "calibration", calibration.calibration)
tab.page("calibration/<str:evaluator_id>/cell/", "calibration_cell", calibration.cell)
tab.page("audits/new/", "create_audit", managing.create_audit, writes=MANAGE)

tab = Tab(Section.REVIEW, "Rubrics", *READ)
tab.page("rubrics/", "rubrics", rubrics.rubrics)
tab.page("rubrics/<str:rubric_id>/", "rubric", rubrics.rubric)
tab.page("new-rubric/", "create_rubric", rubrics.create_rubric, writes=MANAGE)

blinding.hidden_from = before_showing_scores
blinding.is_recording = is_recording
sources.audit = label_from_audit
extensions.proof_panels.append(judgments.human_judgments)
extensions.overview_panels.insert(0, queues.waiting_for_you)
extensions.list_actions.append(ListAction("Queue", "fill_queue", MANAGE))
ROLE_EFFECTS.append(effects_of_leaving)
METRIC_NOTES.append(calibration.corrected_notes)
