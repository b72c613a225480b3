from pydantic import BaseModel

from annotations.lookups import find_rubric, newest_rubrics
from annotations.schemas.rubrics import RubricRef, RubricView
from portal.core.actors import Actor
from portal.core.pagination import Paged, Pagination, page_of
from portal.core.registry.operation import Read, register
from portal.core.scopes import Scope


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
    input = Paged
    output = Rubrics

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
    input = RubricRef
    output = RubricView

    def read(self, actor: Actor, arguments: RubricRef) -> RubricView:
        return RubricView.model_validate(find_rubric(actor.project, arguments.rubric_id, arguments.version))
