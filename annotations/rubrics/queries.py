"""Look up and list rubrics."""

from django.db.models import QuerySet
from pydantic import BaseModel

from annotations.models import RubricVersion
from annotations.rubrics.schemas import RubricRef, RubricView
from portal.core.actors import Actor
from portal.core.models import Project
from portal.core.pagination import Paged, Pagination, page_of
from portal.core.registry.operation import Read, register
from portal.core.scopes import Scope
from portal.core.versions import Versioned

_RUBRICS = Versioned(RubricVersion, "rubric")


def rubric_versions(project: Project, rubric_id: str) -> QuerySet[RubricVersion]:
    return _RUBRICS.versions(project, rubric_id)


def newest_rubrics(project: Project) -> QuerySet[RubricVersion]:
    return _RUBRICS.newest_of_each(project)


def find_rubric(project: Project, rubric_id: str, version: int | None) -> RubricVersion:
    return _RUBRICS.find(project, rubric_id, version)


class Rubrics(BaseModel):
    rubrics: list[RubricView]
    pagination: Pagination


@register
class ListRubrics(Read[Paged, Rubrics]):
    """List each rubric's newest version."""

    name = "list_rubrics"
    route = "/review/rubrics"
    command = "review rubrics list"
    scopes = (Scope.SCORES_READ,)
    columns = ("rubric_id", "version", "name")

    def read(self, actor: Actor, arguments: Paged) -> Rubrics:
        rows, pagination = page_of(newest_rubrics(actor.project), actor, arguments)
        return Rubrics(rubrics=[RubricView.model_validate(row) for row in rows], pagination=pagination)


@register
class GetRubric(Read[RubricRef, RubricView]):
    """Read one exact version of a rubric."""

    name = "get_rubric"
    route = "/review/rubrics/{rubric_id}/versions/{version}"
    command = "review rubrics get"
    scopes = (Scope.SCORES_READ,)

    def read(self, actor: Actor, arguments: RubricRef) -> RubricView:
        return RubricView.model_validate(find_rubric(actor.project, arguments.rubric_id, arguments.version))
