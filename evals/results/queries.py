"""Lists results and tries without a verdict, for the API and for the pages."""

from typing import Any, Literal, NamedTuple, TypeVar

from django.db.models import QuerySet
from pydantic import BaseModel, Field

from evals.evaluators.queries import find_version
from evals.evaluators.schemas import EvaluatorId, Version
from evals.models import Result, Unmeasurable
from evals.results.blind_review import TOTALS, blinding, count_hidden, hidden_notice, visible
from evals.results.freshness import CURRENT, CURRENT_UNMEASURABLE, NEWEST, STALE, SUBJECT_ERASED
from evals.results.schemas import ResultView, UnmeasurableView
from evals.scoring.kinds import SubjectKind
from portal.core.actors import Actor
from portal.core.pagination import Paged, Pagination, page_of
from portal.core.registry.arguments import Window
from portal.core.registry.operation import Read, register
from portal.core.scopes import Scope
from portal.runs.filters import Text
from replayproof.common.refusals import Refusal

Row = TypeVar("Row", Result, Unmeasurable)


class MeasurementQuery(Paged, Window):
    """The window is on when the subject happened, not on when it was scored."""

    subject_ref: Text | None = Field(None, description="A run's id, or a conversation's.")
    subject_kind: SubjectKind | None = None
    evaluator_id: EvaluatorId | None = None
    version: Version | None = None
    stale: bool | None = Field(
        None, description="Whether the run or conversation has changed since, in anything that is read."
    )
    current: bool = Field(
        False, description="Only what the figures count: nothing compared with a case or erased on request."
    )


class ResultQuery(MeasurementQuery):
    score: Literal["passed", "failed"] | None = Field(None, description="`passed` is 1 and `failed` is less.")
    history: bool = Field(False, description="Also the results that scoring again has replaced.")


def _measurements(model: type[Row], actor: Actor, query: MeasurementQuery) -> QuerySet[Row]:
    wanted = {
        "subject_kind": query.subject_kind,
        "evaluator__evaluator_id": query.evaluator_id,
        "evaluator__version": query.version,
    }
    rows = model.of(actor.project).filter(**{column: value for column, value in wanted.items() if value})
    if query.subject_ref:
        # As in `find_run`, a run's id also matches when it is given in upper case.
        other_case = rows.filter(subject_kind=SubjectKind.RUN, subject_ref=query.subject_ref.lower())
        rows = rows.filter(subject_ref=query.subject_ref) | other_case
    if query.current:
        rows = rows.filter(CURRENT if model is Result else CURRENT_UNMEASURABLE, ~SUBJECT_ERASED)
    rows = rows.filter(**query.lookups("occurred_at")).annotate(stale=STALE)
    return (rows if query.stale is None else rows.filter(stale=query.stale)).select_related("evaluator")


def unknown_evaluator(actor: Actor, query: MeasurementQuery) -> str | None:
    """A warning if the filter names no stored version, so that a typo does not read as "nothing failed"."""
    try:
        if query.evaluator_id:
            find_version(actor.project, query.evaluator_id, query.version or 1)
    except Refusal as refusal:
        return refusal.message
    return None


class VisibleRows(NamedTuple):
    rows: QuerySet[Any]
    # How many more rows may match, but are hidden for a blind review.
    hidden: int


def _visible_rows(rows: QuerySet[Any], actor: Actor) -> VisibleRows:
    hidden = blinding.hidden_from(actor, TOTALS)
    return VisibleRows(visible(rows, hidden), count_hidden(rows, hidden))


def find_results(actor: Actor, query: ResultQuery) -> VisibleRows:
    rows = _measurements(Result, actor, query).select_related("attempt").annotate(replaced=~NEWEST)
    shown, hidden = _visible_rows(rows if query.history else rows.filter(NEWEST), actor)
    scores = {"passed": {"numeric_value": 1}, "failed": {"numeric_value__lt": 1}}
    return VisibleRows(shown.filter(**scores[query.score]) if query.score else shown, hidden)


def find_unmeasurable(actor: Actor, query: MeasurementQuery) -> VisibleRows:
    return _visible_rows(_measurements(Unmeasurable, actor, query), actor)


def page_of_measurements(
    rows: QuerySet[Row], actor: Actor, query: MeasurementQuery
) -> tuple[list[Row], Pagination]:
    page, pagination = page_of(rows, actor, query)
    # The rows are filtered already. This records that the person has seen these runs' scores.
    blinding.hidden_from(actor, [row.run_id for row in page])
    return page, pagination


class ResultList(BaseModel):
    results: list[ResultView]
    hidden: int = Field(description="Results that are left out, whatever their score: you are blind to them.")
    warning: str | None = Field(
        description="Set for those, or when the filter names no stored evaluator version."
    )
    pagination: Pagination


@register
class ListResults(Read[ResultQuery, ResultList]):
    """List stored results, last scored first. A run with no result has not scored zero."""

    name = "list_evaluation_results"
    route = "/evaluation/results"
    command = "evals results"
    scopes = (Scope.EVALS_READ,)
    columns = (
        "provenance.subject_ref",
        "provenance.evaluator.evaluator_id",
        "provenance.evaluator.version",
        "numeric_value",
        "level",
        "stale",
        "occurred_at",
    )

    def read(self, actor: Actor, arguments: ResultQuery) -> ResultList:
        found, hidden = find_results(actor, arguments)
        rows, pagination = page_of_measurements(found, actor, arguments)
        warning = hidden_notice(hidden, "result") or (None if rows else unknown_evaluator(actor, arguments))
        views = [ResultView.of(actor, row) for row in rows]
        return ResultList(results=views, hidden=hidden, warning=warning, pagination=pagination)


class UnmeasurableSubjects(BaseModel):
    subjects: list[UnmeasurableView]
    hidden: int = Field(description="Subjects that are left out, since you are blind to them.")
    warning: str | None
    pagination: Pagination


@register
class ListUnmeasurable(Read[MeasurementQuery, UnmeasurableSubjects]):
    """List the runs and conversations that got no verdict, each with the reason."""

    name = "list_unmeasurable_subjects"
    route = "/evaluation/unmeasurable"
    command = "evals unmeasurable"
    scopes = (Scope.EVALS_READ,)
    columns = ("provenance.subject_ref", "provenance.evaluator.evaluator_id", "reason")

    def read(self, actor: Actor, arguments: MeasurementQuery) -> UnmeasurableSubjects:
        found, hidden = find_unmeasurable(actor, arguments)
        rows, pagination = page_of_measurements(found, actor, arguments)
        warning = hidden_notice(hidden, "subject")
        subjects = [UnmeasurableView.of(actor, row) for row in rows]
        return UnmeasurableSubjects(subjects=subjects, hidden=hidden, warning=warning, pagination=pagination)
