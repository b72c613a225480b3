"""The addresses of the pages about datasets."""

from evals.datasets import views
from portal.core.pages.routes import Section, Tab
from portal.core.scopes import Scope
from portal.runs.extensions import ListAction, extensions

WRITE = Scope.EVALS_WRITE
ONE = "datasets/<str:dataset_id>/"

tab = Tab(Section.DATASETS, "Datasets", Scope.EVALS_READ, Scope.TRACES_READ)
tab.page("datasets/", "datasets", views.datasets)
tab.page(ONE, "dataset", views.dataset)
tab.page(ONE + "versions/<int:version>/", "dataset_version", views.dataset_version)
tab.page(ONE + "versions/<int:version>/compare/", "compare_dataset_versions", views.compare_versions)
tab.page(ONE + "export/", "export_dataset", views.export_dataset)
tab.page(ONE + "case/", "dataset_case", views.dataset_case)
tab.page(ONE + "case/edit/", "edit_case", views.edit_case, writes=WRITE)
tab.page(ONE + "case/remove/", "remove_case", views.remove_case, writes=WRITE)
tab.page(ONE + "freeze/", "freeze_dataset", views.freeze_dataset, writes=WRITE)
tab.page("case-steps/<str:digest>/<int:turn>/", "case_steps", views.case_steps)
tab.page("add-cases/", "add_cases", views.add_cases, writes=WRITE)
tab.page("import-cases/", "import_cases", views.import_cases, writes=WRITE)

extensions.proof_panels.insert(0, views.add_button)
extensions.list_actions.append(ListAction("Add to a dataset:", "add_cases", WRITE))
