import re

from django.db.models import Exists, OuterRef, QuerySet

from evals.models import EvaluatorVersion
from evals.scoring.kinds import EvaluatorKind
from portal.core.models import Project
from portal.core.refusals import Refusal, did_you_mean, not_found


def newest_versions(project: Project) -> QuerySet[EvaluatorVersion]:
    versions = EvaluatorVersion.of(project)
    later = versions.filter(evaluator_id=OuterRef("evaluator_id"), version__gt=OuterRef("version"))
    return versions.exclude(Exists(later))


def paid_versions(project: Project) -> QuerySet[EvaluatorVersion]:
    """Newest first."""
    return EvaluatorVersion.of(project).filter(kind=EvaluatorKind.DECISION_SCORE).order_by("-pk")


def versions_of(project: Project, evaluator_id: str) -> QuerySet[EvaluatorVersion]:
    return EvaluatorVersion.of(project).filter(evaluator_id=evaluator_id).order_by("-version")


def find_version(project: Project, evaluator_id: str, version: int) -> EvaluatorVersion:
    if found := versions_of(project, evaluator_id).filter(version=version).first():
        return found
    newest = find_newest(project, evaluator_id)
    raise not_found(f"version {version} of {evaluator_id}", f"Its newest is version {newest.version}.")


def find_handle(project: Project, handle: str, field: str = "scored_by") -> EvaluatorVersion:
    if not (parts := re.fullmatch(r"(.+)@([0-9]{1,7})", handle)):
        raise Refusal("invalid_argument", f"{field}: Give an exact version, as in task_completion@1.")
    return find_version(project, parts[1], int(parts[2]))


def find_newest(project: Project, evaluator_id: str) -> EvaluatorVersion:
    if newest := versions_of(project, evaluator_id).first():
        return newest
    raise _unknown_evaluator(project, evaluator_id)


def _unknown_evaluator(project: Project, evaluator_id: str) -> Refusal:
    hint = did_you_mean(evaluator_id, newest_versions(project).values_list("evaluator_id", flat=True))
    return not_found("evaluator with this id", hint.strip() or "List the evaluators, or create it.")
