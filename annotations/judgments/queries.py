"""List people's judgments, and export them as CSV or JSON lines."""

import csv
import io
import json
from collections.abc import Iterable
from datetime import datetime
from typing import Any, Literal, Self
from uuid import UUID

from django.db.models import Q, QuerySet
from pydantic import BaseModel, Field

from annotations.blind_review import before_showing_labels, items_hiding_labels, unseen_by
from annotations.models import Answer, Judgment, Task
from annotations.rubrics.schemas import RubricRef
from evals.results.blind_review import hidden_notice
from evals.results.subjects import proof_url
from evals.scoring.kinds import SubjectKind
from portal.core.actors import Actor
from portal.core.csv_escape import escape_cell_one_way
from portal.core.pagination import Paged, Pagination, page_of
from portal.core.people.schemas import Email
from portal.core.registry.arguments import Window
from portal.core.registry.operation import Read, register
from portal.core.scopes import Scope
from portal.runs.filters import Text
from replayproof.common.refusals import Refusal


class StepView(BaseModel):
    run_id: str
    position: int
    name: str
    span_id: str | None


class AnnotationView(BaseModel):
    """One answer of one revision of a person's judgment."""

    judgment_id: UUID
    subject_kind: SubjectKind
    subject_ref: str
    metric_name: str
    numeric_value: float | None
    label: str | None
    text: str | None
    cannot_tell: bool
    comment: str
    failure_tags: list[str]
    step: StepView | None = Field(description="Where the person says that it went wrong.")
    reviewer: str
    channel: str
    task: Task
    queue_id: UUID | None
    rubric: RubricRef | None
    run_revisions: dict[str, int]
    saw_scores: bool = Field(description="Whether the person could see evaluators' scores.")
    saw_labels: bool = Field(description="Whether they could see other people's labels.")
    revision: int
    withdrawn: bool
    current: bool = Field(description="False once a later revision replaces it.")
    created_at: datetime
    proof_url: str

    @classmethod
    def of(cls, actor: Actor, answer: Answer) -> Self:
        judgment = answer.judgment
        derived = {
            "reviewer": judgment.user.email,
            "queue_id": judgment.item.queue.queue_id if judgment.item else None,
            "rubric": judgment.rubric.ref if judgment.rubric else None,
            "current": not hasattr(judgment, "replaced_by"),
            "proof_url": proof_url(actor, judgment.subject_kind, judgment.subject_ref),
        }
        return cls.model_validate(vars(answer) | vars(judgment) | derived)


ExportFormat = Literal["csv", "jsonl"]


class AnnotationQuery(Paged, Window):
    """The window is on when the judgment was made."""

    subject_kind: SubjectKind | None = None
    subject_ref: Text | None = None
    metric_name: Text | None = None
    reviewer: Email | None = None
    queue_id: UUID | None = None
    history: bool = Field(False, description="Also the revisions that were replaced or withdrawn.")


def _matching(actor: Actor, query: AnnotationQuery) -> tuple[QuerySet[Answer], int]:
    """The matching answers that the actor may see, and how many more match but are hidden."""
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

    def read(self, actor: Actor, arguments: AnnotationQuery) -> Annotations:
        answers, hidden = _matching(actor, arguments)
        found, pagination = _page(answers, actor, arguments)
        warning = hidden_notice(hidden, "label")
        return Annotations(annotations=found, hidden=hidden, warning=warning, pagination=pagination)


class ExportQuery(AnnotationQuery):
    format: ExportFormat = "csv"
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
        content = export_text(found, arguments.format, not arguments.cursor)
        return Exported(
            content=content, hidden=hidden, warning=hidden_notice(hidden, "row"), pagination=pagination
        )


def export_text(annotations: Iterable[AnnotationView], form: ExportFormat, first_page: bool) -> str:
    rows = [each.model_dump(mode="json") for each in annotations]
    if form == "jsonl":
        return "".join(json.dumps(row) + "\n" for row in rows)
    text = io.StringIO()
    writer = csv.writer(text)
    if first_page:
        # Without a byte-order mark, Excel reads UTF-8 as the local code page.
        text.write("\ufeff")
        writer.writerow(AnnotationView.model_fields)
    writer.writerows([_cell(value) for value in row.values()] for row in rows)
    return text.getvalue()


def _cell(value: Any) -> Any:
    if isinstance(value, list | dict | bool):
        value = json.dumps(value, ensure_ascii=False)
    return escape_cell_one_way(value) if isinstance(value, str) else value
