"""Look up and list rubrics."""

from pydantic import BaseModel

from annotations.models import RubricVersion
from annotations.rubrics.schemas import RubricRef, RubricView
from portal.core.actors import Actor
from portal.core.pagination import Paged, Pagination, page_of
from portal.core.registry.operation import Read, register
from portal.core.scopes import Scope
from portal.core.versions import Versioned

RUBRICS = Versioned(RubricVersion, "rubric")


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
        rows, pagination = page_of(RUBRICS.newest_of_each(actor.project), actor, arguments)
        return Rubrics(rubrics=[RubricView.model_validate(row) for row in rows], pagination=pagination)


@register
class GetRubric(Read[RubricRef, RubricView]):
    """Read one exact version of a rubric."""

    name = "get_rubric"
    route = "/review/rubrics/{rubric_id}/versions/{version}"
    command = "review rubrics get"
    scopes = (Scope.SCORES_READ,)

    def read(self, actor: Actor, arguments: RubricRef) -> RubricView:
        return RubricView.model_validate(RUBRICS.find(actor.project, arguments.rubric_id, arguments.version))
