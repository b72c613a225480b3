import re

from django.db.models import QuerySet

from evals.models import EvaluatorVersion
from evals.scoring.kinds import EvaluatorKind
from portal.core.models import Project
from portal.core.versions import Versioned
from replayproof.common.refusals import Refusal

_EVALUATORS = Versioned(EvaluatorVersion, "evaluator")


def newest_versions(project: Project) -> QuerySet[EvaluatorVersion]:
    return _EVALUATORS.newest_of_each(project)


def paid_versions(project: Project) -> QuerySet[EvaluatorVersion]:
    """Newest first."""
    return EvaluatorVersion.of(project).filter(kind=EvaluatorKind.DECISION_SCORE).order_by("-pk")


def versions_of(project: Project, evaluator_id: str) -> QuerySet[EvaluatorVersion]:
    return _EVALUATORS.versions(project, evaluator_id)


def find_version(project: Project, evaluator_id: str, version: int) -> EvaluatorVersion:
    return _EVALUATORS.find(project, evaluator_id, version)


def find_handle(project: Project, handle: str, field: str = "scored_by") -> EvaluatorVersion:
    if not (parts := re.fullmatch(r"(.+)@([0-9]{1,7})", handle)):
        raise Refusal("invalid_argument", f"{field}: Give an exact version, as in task_completion@1.")
    return find_version(project, parts[1], int(parts[2]))


def find_newest(project: Project, evaluator_id: str) -> EvaluatorVersion:
    return _EVALUATORS.find(project, evaluator_id)
