"""What may go by the same name as a short id by chance, and must keep that name everywhere."""

from typing import Any

from django.db.models import QuerySet

from evals.models import Dataset, DatasetItem, DraftCase, EvaluatorVersion, Experiment, GateVersion
from portal.runs.erasure.id_matcher import IdKind
from portal.runs.erasure.targets import NAMESAKES


def _other_cases(cases: QuerySet[Any], name: str) -> QuerySet[Any]:
    """Not the copy of the conversation itself, which is still there during a preview."""
    return cases.filter(case_id=name, erasure=None).exclude(subject_ref=name)


NAMESAKES += [
    (IdKind.CASE, lambda project, name: _other_cases(DraftCase.of(project), name)),
    (IdKind.CASE, lambda project, name: _other_cases(DatasetItem.of(project), name)),
    (IdKind.OTHER, lambda project, name: Dataset.of(project).filter(dataset_id=name)),
    (IdKind.OTHER, lambda project, name: EvaluatorVersion.of(project).filter(evaluator_id=name)),
    (IdKind.OTHER, lambda project, name: Experiment.of(project).filter(experiment_id=name)),
    (IdKind.OTHER, lambda project, name: GateVersion.of(project).filter(gate_id=name)),
]
