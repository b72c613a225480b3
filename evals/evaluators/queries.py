"""Find evaluator versions, and list them for the API."""

import re
from collections.abc import Mapping
from typing import Any

from django.db.models import QuerySet
from pydantic import BaseModel

from evals.evaluators.schemas import EvaluatorId, EvaluatorRef, EvaluatorView
from evals.models import EvaluatorVersion
from evals.scoring.judge import Judge
from portal.core.actors import Actor
from portal.core.models import Project
from portal.core.pagination import Paged, Pagination, page_of
from portal.core.registry.arguments import invalid_argument
from portal.core.registry.operation import Read, register
from portal.core.scopes import Scope
from portal.core.versions import Versioned

_EVALUATORS = Versioned(EvaluatorVersion, "evaluator")


def newest_versions(project: Project) -> QuerySet[EvaluatorVersion]:
    return _EVALUATORS.newest_of_each(project)


def paid_versions(project: Project) -> QuerySet[EvaluatorVersion]:
    return EvaluatorVersion.of(project).filter(kind=Judge.kind).order_by("-pk")


def version_titles(project: Project) -> dict[str, str]:
    """Every version's title by its handle, such as `task_completion@1`."""
    versions = EvaluatorVersion.of(project).order_by("evaluator_id", "-version")
    return {version.handle: version.title for version in versions.defer("config_json")}


def version_label(project: Project, value: Mapping[str, Any]) -> str | None:
    """The title of the stored version that a preview's setting refers to, if it refers to one."""
    if value.keys() != {"evaluator_id", "version"}:
        return None
    return version_titles(project).get(f"{value['evaluator_id']}@{value['version']}")


def versions_of(project: Project, evaluator_id: str) -> QuerySet[EvaluatorVersion]:
    return _EVALUATORS.versions(project, evaluator_id)


def find_version(project: Project, evaluator_id: str, version: int) -> EvaluatorVersion:
    return _EVALUATORS.find(project, evaluator_id, version)


def find_handle(project: Project, handle: str, field: str = "scored_by") -> EvaluatorVersion:
    if not (parts := re.fullmatch(r"(.+)@([0-9]{1,7})", handle)):
        raise invalid_argument(field, "Give an exact version, as in task_completion@1.")
    return find_version(project, parts[1], int(parts[2]))


def find_newest(project: Project, evaluator_id: str) -> EvaluatorVersion:
    return _EVALUATORS.find(project, evaluator_id)


class EvaluatorList(BaseModel):
    evaluators: list[EvaluatorView]
    pagination: Pagination


@register
class ListEvaluators(Read[Paged, EvaluatorList]):
    """List each evaluator's newest version."""

    name = "list_evaluators"
    route = "/evaluation/evaluators"
    command = "evals evaluators list"
    scopes = (Scope.EVALS_READ,)
    columns = ("evaluator_id", "version", "kind", "display_name")

    def read(self, actor: Actor, arguments: Paged) -> EvaluatorList:
        rows, pagination = page_of(newest_versions(actor.project), actor, arguments)
        return EvaluatorList(evaluators=[EvaluatorView.of(row) for row in rows], pagination=pagination)


class EvaluatorVersionQuery(Paged):
    evaluator_id: EvaluatorId


class EvaluatorVersionList(BaseModel):
    versions: list[EvaluatorView]
    pagination: Pagination


@register
class ListEvaluatorVersions(Read[EvaluatorVersionQuery, EvaluatorVersionList]):
    """List an evaluator's versions, newest first."""

    name = "list_evaluator_versions"
    route = "/evaluation/evaluators/{evaluator_id}/versions"
    command = "evals evaluators versions"
    scopes = (Scope.EVALS_READ,)
    columns = ("version", "created_at", "created_by", "display_name")

    def read(self, actor: Actor, arguments: EvaluatorVersionQuery) -> EvaluatorVersionList:
        find_newest(actor.project, arguments.evaluator_id)
        rows, pagination = page_of(versions_of(actor.project, arguments.evaluator_id), actor, arguments)
        return EvaluatorVersionList(versions=[EvaluatorView.of(row) for row in rows], pagination=pagination)


@register
class GetEvaluator(Read[EvaluatorRef, EvaluatorView]):
    """Read one exact version of an evaluator."""

    name = "get_evaluator"
    route = "/evaluation/evaluators/{evaluator_id}/versions/{version}"
    command = "evals evaluators get"
    scopes = (Scope.EVALS_READ,)

    def read(self, actor: Actor, arguments: EvaluatorRef) -> EvaluatorView:
        return EvaluatorView.of(find_version(actor.project, arguments.evaluator_id, arguments.version))
