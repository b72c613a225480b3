from collections import defaultdict
from collections.abc import Iterator
from typing import Literal

from pydantic import BaseModel, Field

from annotations.schemas.figures import VersionCalibration
from annotations.verdicts import beside, human_verdicts, results_of
from evals.evaluators.queries import find_newest, find_version, versions_of
from evals.evaluators.schemas import EvaluatorId, EvaluatorRef
from evals.models import EvaluatorVersion, Result
from evals.results.blind_review import blinding, left_out
from evals.results.subjects import proof_path
from evals.scoring.kinds import SubjectKind
from portal.core.actors import Actor
from portal.core.pagination import Paged, Pagination, page_of
from portal.core.registry.operation import Read, register
from portal.core.scopes import Scope
from portal.runs.filters import Text
from portal.stats.agreement import Confusion

READING = (Scope.EVALS_READ, Scope.SCORES_READ)
Cell = Literal["both_pass", "judge_only", "human_only", "both_fail"]
# People's verdict, then the evaluator's.
CELLS: dict[Cell, tuple[bool, bool]] = {
    "both_pass": (True, True),
    "judge_only": (False, True),
    "human_only": (True, False),
    "both_fail": (False, False),
}


class CalibrationQuery(Paged):
    evaluator_id: EvaluatorId
    metric_name: Text | None = Field(
        None, description="The human labels to use. By default, the version's metric."
    )


class Calibration(BaseModel):
    versions: list[VersionCalibration]
    pagination: Pagination


@register
class GetCalibration(Read[CalibrationQuery, Calibration]):
    """Check each version of an evaluator against people's pass and fail labels, newest first."""

    name = "list_calibration"
    route = "/evaluation/evaluators/{evaluator_id}/calibration"
    command = "review calibration"
    scopes = READING
    columns = (
        "evaluator.version",
        "matrix.both_pass",
        "matrix.judge_only",
        "matrix.human_only",
        "matrix.both_fail",
        "sensitivity",
        "specificity",
        "kappa",
    )
    input = CalibrationQuery
    output = Calibration

    def read(self, actor: Actor, arguments: CalibrationQuery) -> Calibration:
        find_newest(actor.project, arguments.evaluator_id)
        versions, pagination = page_of(versions_of(actor.project, arguments.evaluator_id), actor, arguments)
        by_metric = defaultdict(list)
        for version in versions:
            by_metric[arguments.metric_name or version.metric_name].append(version)
        found = [each for metric, alike in by_metric.items() for each in _calibrate(actor, metric, alike)]
        found.sort(key=lambda each: -each.evaluator.version)
        return Calibration(versions=found, pagination=pagination)


def _calibrate(actor: Actor, metric: str, versions: list[EvaluatorVersion]) -> Iterator[VersionCalibration]:
    verdicts, pairs = human_verdicts(actor, metric), defaultdict(list)
    for pk, human, judge in beside(results_of(actor, *versions), verdicts.passed, "evaluator"):
        pairs[pk].append((human, judge))
    for version in versions:
        yield VersionCalibration.of(
            Confusion.of(pairs[version.pk]),
            evaluator=version.ref,
            metric_name=metric,
            not_scored=len(verdicts.passed) - len(pairs[version.pk]),
            **verdicts.left_out,
        )


class CellQuery(CalibrationQuery, EvaluatorRef):
    cell: Cell = Field(description="`judge_only`: the evaluator passed it and people failed it.")


def page_of_cell(actor: Actor, query: CellQuery) -> tuple[list[Result], Pagination, int]:
    """And how many labelled subjects are hidden, which may be in any cell."""
    version = find_version(actor.project, query.evaluator_id, query.version)
    results, people = (
        results_of(actor, version),
        human_verdicts(actor, query.metric_name or version.metric_name),
    )
    found = [pk for pk, *verdicts in beside(results, people.passed) if tuple(verdicts) == CELLS[query.cell]]
    in_cell = results.filter(pk__in=found).select_related("run").defer("run__span_keys")
    rows, pagination = page_of(in_cell, actor, query)
    blinding.hidden_from(actor, [row.run_id for row in rows])
    return rows, pagination, people.left_out["hidden"]


class CellSubject(BaseModel):
    subject_kind: SubjectKind
    subject_ref: str
    numeric_value: float
    proof_url: str


class CellSubjects(BaseModel):
    subjects: list[CellSubject]
    hidden: int = Field(description="Labelled subjects that are in no cell, since you are blind to them.")
    warning: str | None
    pagination: Pagination


@register
class ListCellSubjects(Read[CellQuery, CellSubjects]):
    """List the subjects in one cell of a version's confusion matrix."""

    name = "list_calibration_subjects"
    route = "/evaluation/evaluators/{evaluator_id}/versions/{version}/calibration/{cell}"
    command = "review cell"
    scopes = READING
    columns = ("subject_ref", "numeric_value", "proof_url")
    input = CellQuery
    output = CellSubjects

    def read(self, actor: Actor, arguments: CellQuery) -> CellSubjects:
        rows, pagination, hidden = page_of_cell(actor, arguments)
        urls = (actor.base_url + proof_path(actor.project, row.subject_kind, row.subject_ref) for row in rows)
        subjects = [
            CellSubject.model_validate(vars(row) | {"proof_url": url})
            for row, url in zip(rows, urls, strict=True)
        ]
        warning = left_out(hidden, "labelled subject")
        return CellSubjects(subjects=subjects, hidden=hidden, warning=warning, pagination=pagination)
