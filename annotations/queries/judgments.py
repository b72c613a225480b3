from uuid import UUID

from django.db.models import Q
from pydantic import BaseModel, Field

from annotations.blinding import before_showing_scores, visible_judgments
from annotations.exporting import Format, export
from annotations.models import Answer, Judgment
from annotations.schemas.judgments import AnnotationView
from evals.scoring.kinds import SubjectKind
from portal.core.actors import Actor
from portal.core.paging import Paged, Pagination, page_of
from portal.core.registry.arguments import Window
from portal.core.registry.operation import Read, register
from portal.core.schemas import Email
from portal.core.scopes import Scope
from portal.runs.filters import Text


class AnnotationQuery(Paged, Window):
    """The window is on when the judgment was made."""

    subject_kind: SubjectKind | None = None
    subject_ref: Text | None = None
    metric_name: Text | None = None
    reviewer: Email | None = None
    queue_id: UUID | None = None
    history: bool = Field(False, description="Also the revisions that were replaced or withdrawn.")


def page_of_annotations(actor: Actor, query: AnnotationQuery) -> tuple[list[AnnotationView], Pagination]:
    wanted = {
        "subject_kind": query.subject_kind,
        "user__email": query.reviewer,
        "item__queue__queue_id": query.queue_id,
    }
    judgments = visible_judgments(actor).filter(
        Q() if query.history else Judgment.CURRENT,
        Q(subject_ref__in={query.subject_ref, query.subject_ref.lower()}) if query.subject_ref else Q(),
        **{column: value for column, value in wanted.items() if value},
        **query.lookups("created_at"),
    )
    answers = Answer.of(actor.project).filter(
        Q(metric_name=query.metric_name) if query.metric_name else Q(), judgment__in=judgments
    )
    related = (f"judgment__{name}" for name in ("user", "rubric", "item__queue", "replaced_by"))
    rows, pagination = page_of(answers.select_related(*related), actor, query)
    if query.reviewer != actor.label:
        # Another person's label can sway a revision as a score can.
        before_showing_scores(actor)
    return [AnnotationView.of(actor, row) for row in rows], pagination


class Annotations(BaseModel):
    annotations: list[AnnotationView]
    pagination: Pagination


@register
class ListAnnotations(Read[AnnotationQuery, Annotations]):
    """List human judgments, newest first. Feedback that arrived in traces is not among them."""

    name = "list_annotations"
    route = "/evaluation/annotations"
    command = "evals annotations list"
    scopes = (Scope.SCORES_READ,)
    columns = ("subject_ref", "metric_name", "label", "numeric_value", "text", "reviewer", "created_at")
    input = AnnotationQuery
    output = Annotations

    def read(self, actor: Actor, arguments: AnnotationQuery) -> Annotations:
        found, pagination = page_of_annotations(actor, arguments)
        return Annotations(annotations=found, pagination=pagination)


class ExportQuery(AnnotationQuery):
    format: Format = "csv"
    limit: int = Field(1000, ge=1, le=1000, description="The most rows on a page.")


class Exported(BaseModel):
    content: str = Field(description="Join the pages' contents to get the file.")
    pagination: Pagination


@register
class ExportAnnotations(Read[ExportQuery, Exported]):
    """Export human judgments as JSON lines, or as CSV that is safe to open in a spreadsheet."""

    name = "export_annotations"
    route = "/evaluation/annotations/export"
    command = "evals annotations export"
    scopes = (Scope.SCORES_READ,)
    input = ExportQuery
    output = Exported

    def read(self, actor: Actor, arguments: ExportQuery) -> Exported:
        found, pagination = page_of_annotations(actor, arguments)
        return Exported(content=export(found, arguments.format, not arguments.cursor), pagination=pagination)
