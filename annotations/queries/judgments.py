from uuid import UUID

from django.db.models import Q, QuerySet
from pydantic import BaseModel, Field

from annotations.blinding import before_showing_labels, items_hiding_labels, unseen_by
from annotations.exporting import Format, export
from annotations.models import Answer, Judgment
from annotations.schemas.judgments import AnnotationView
from evals.results.blind_review import left_out
from evals.scoring.kinds import SubjectKind
from portal.core.actors import Actor
from portal.core.pagination import Paged, Pagination, page_of
from portal.core.registry.arguments import Email, Window
from portal.core.registry.operation import Read, register
from portal.core.scopes import Scope
from portal.runs.filters import Text
from replayproof.common.refusals import Refusal


class AnnotationQuery(Paged, Window):
    """The window is on when the judgment was made."""

    subject_kind: SubjectKind | None = None
    subject_ref: Text | None = None
    metric_name: Text | None = None
    reviewer: Email | None = None
    queue_id: UUID | None = None
    history: bool = Field(False, description="Also the revisions that were replaced or withdrawn.")


def _matching(actor: Actor, query: AnnotationQuery) -> tuple[QuerySet[Answer], int]:
    """Those that the actor may see, and how many others match."""
    wanted = {
        "subject_kind": query.subject_kind,
        "user__email": query.reviewer,
        "item__queue__queue_id": query.queue_id,
    }
    judgments = Judgment.of(actor.project).filter(
        Q() if query.history else Judgment.CURRENT,
        Q(subject_ref__in={query.subject_ref, query.subject_ref.lower()}) if query.subject_ref else Q(),
        **{column: value for column, value in wanted.items() if value},
        **query.lookups("created_at"),
    )
    answers = Answer.of(actor.project).filter(Q(metric_name=query.metric_name) if query.metric_name else Q())
    unseen = unseen_by(actor, items_hiding_labels(actor))
    hidden = answers.filter(judgment__in=judgments.filter(unseen)).count()
    return answers.filter(judgment__in=judgments.exclude(unseen)), hidden


def _page(
    answers: QuerySet[Answer], actor: Actor, query: AnnotationQuery
) -> tuple[list[AnnotationView], Pagination]:
    related = (f"judgment__{name}" for name in ("user", "rubric", "item__queue", "replaced_by"))
    rows, pagination = page_of(answers.select_related(*related), actor, query)
    if query.reviewer != actor.label:
        before_showing_labels(actor, [row.judgment.run_id for row in rows])
    return [AnnotationView.of(actor, row) for row in rows], pagination


class Annotations(BaseModel):
    annotations: list[AnnotationView]
    hidden: int = Field(description="Matching labels that are left out, since you are blind to them.")
    warning: str | None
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
        answers, hidden = _matching(actor, arguments)
        found, pagination = _page(answers, actor, arguments)
        warning = left_out(hidden, "label")
        return Annotations(annotations=found, hidden=hidden, warning=warning, pagination=pagination)


class ExportQuery(AnnotationQuery):
    format: Format = "csv"
    partial: bool = Field(False, description="Export even if a blind queue hides some labels from you.")
    limit: int = Field(1000, ge=1, le=1000, description="The most rows on a page.")


class Exported(BaseModel):
    content: str = Field(description="Join the pages' contents to get the file.")
    hidden: int = Field(description="With `partial`: the rows that the file lacks.")
    warning: str | None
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
        answers, hidden = _matching(actor, arguments)
        if hidden and not arguments.partial:
            message = (
                f"The export would lack {hidden:,} of {hidden + answers.count():,} rows, which a blind queue "
                "hides from you. Finish your part in it, export with an API key, or ask for the rest with "
                "`partial`."
            )
            raise Refusal("export_would_be_partial", message, 409)
        found, pagination = _page(answers, actor, arguments)
        content = export(found, arguments.format, not arguments.cursor)
        return Exported(
            content=content, hidden=hidden, warning=left_out(hidden, "row"), pagination=pagination
        )
