"""An evaluator's confusion matrix against people, and its pass rate as corrected by an audit."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Literal
from uuid import UUID

from django.db.models import Count, Q, QuerySet
from pydantic import BaseModel, Field

from annotations.calibration.verdicts import human_verdicts, pair_with_results, results_of
from annotations.models import Queue, QueueItem
from annotations.queues.queries import queues_of
from annotations.queues.schemas import Statistic
from annotations.queues.selection import OF_PRODUCTION, audit_population
from annotations.rubrics.schemas import as_passed
from evals.evaluators.queries import find_newest, find_version, versions_of
from evals.evaluators.schemas import EvaluatorId, EvaluatorRef
from evals.models import EvaluatorVersion, Result
from evals.results.blind_review import blinding, hidden_notice
from evals.results.freshness import NEWEST
from evals.results.subjects import counted_subjects, proof_url
from evals.scoring.gates.records import GateReading
from evals.scoring.kinds import SubjectKind
from portal.core.actors import Actor
from portal.core.bulk import in_batches
from portal.core.pagination import Paged, Pagination, page_of
from portal.core.registry.operation import Read, register
from portal.core.scopes import Scope
from portal.runs.filters import Text
from portal.stats.agreement import Confusion
from portal.stats.correction import FEWEST_LABELS, corrected_rate, labels_for_width
from portal.stats.intervals import clustered_mean
from replayproof.common.refusals import not_found


class Matrix(BaseModel):
    both_pass: int
    judge_only: int = Field(description="The evaluator passed it and people failed it.")
    human_only: int
    both_fail: int


class VersionCalibration(BaseModel):
    evaluator: EvaluatorRef
    metric_name: str
    matrix: Matrix
    sensitivity: Statistic | None = Field(
        description="Of what people pass, the share that the evaluator passes."
    )
    specificity: Statistic | None = Field(
        description="Of what people fail, the share that the evaluator fails."
    )
    kappa: Statistic | None
    not_scored: int = Field(description="Subjects with a human verdict and no result of this version.")
    conflicting: int = Field(description="Subjects left out because people differ on them.")
    unfinished: int = Field(description="Left out because their queue item lacks a review.")
    cannot_tell: int = Field(description="Left out because nobody could tell.")
    not_pass_fail: int = Field(description="Left out because the label is neither a pass nor a fail.")
    trials: int = Field(description="Left out because they are a replay's trials, and not production.")
    hidden: int = Field(description="Left out until you have done your part in a blind queue.")

    @property
    def left_out(self) -> list[tuple[int, str]]:
        reasons = {
            "not scored by this version": self.not_scored,
            "on which people differ": self.conflicting,
            "waiting for another review": self.unfinished,
            "where nobody could tell": self.cannot_tell,
            "with a label that is neither pass nor fail": self.not_pass_fail,
            "from a replay, not production": self.trials,
            "hidden until you have done your part in a blind queue": self.hidden,
        }
        return [(count, reason) for reason, count in reasons.items() if count]


class CorrectedRate(BaseModel):
    evaluator: EvaluatorRef
    status: Literal["no_audit", "too_few_labels", "ready"]
    explanation: str
    queue_id: UUID | None = None
    sampled_at: datetime | None = Field(None, description="The rates are of the subjects judged by then.")
    raw: Statistic | None = Field(None, description="The share that the evaluator passed.")
    corrected: Statistic | None = Field(
        None, description="The share that people would pass. Its count is the labels."
    )
    labels: int = 0
    awaiting: int = Field(0, description="Sampled, and still open or disputed.")
    left_out: int = Field(0, description="Settled or closed with no blind verdict.")
    width: float = Field(description="The interval's width that `more_labels` aims at.")
    more_labels: int | None = Field(None, description="About how many. Null if it cannot be told or reached.")


READ_SCOPES = (Scope.EVALS_READ, Scope.SCORES_READ)
Cell = Literal["both_pass", "judge_only", "human_only", "both_fail"]
# Each cell of the matrix, as people's verdict and then the evaluator's.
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
    scopes = READ_SCOPES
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
    for pk, human, judge in pair_with_results(results_of(actor, *versions), verdicts.passed, "evaluator"):
        pairs[pk].append((human, judge))
    for version in versions:
        confusion = Confusion.of(pairs[version.pk])
        yield VersionCalibration(
            evaluator=EvaluatorRef.model_validate(version.ref),
            metric_name=metric,
            matrix=Matrix.model_validate(confusion, from_attributes=True),
            sensitivity=Statistic.of(confusion.sensitivity),
            specificity=Statistic.of(confusion.specificity),
            kappa=Statistic.of(confusion.kappa),
            not_scored=len(verdicts.passed) - len(pairs[version.pk]),
            **verdicts.left_out,
        )


class CellQuery(CalibrationQuery, EvaluatorRef):
    cell: Cell = Field(description="`judge_only`: the evaluator passed it and people failed it.")


def page_of_cell(actor: Actor, query: CellQuery) -> tuple[list[Result], Pagination, int]:
    """A page of the results in one cell, and how many labelled items are hidden from every cell."""
    version = find_version(actor.project, query.evaluator_id, query.version)
    results = results_of(actor, version)
    people = human_verdicts(actor, query.metric_name or version.metric_name)
    found = [
        pk
        for pk, *verdicts in pair_with_results(results, people.passed)
        if tuple(verdicts) == CELLS[query.cell]
    ]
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
    """List the runs or conversations in one cell of a version's confusion matrix."""

    name = "list_calibration_subjects"
    route = "/evaluation/evaluators/{evaluator_id}/versions/{version}/calibration/{cell}"
    command = "review cell"
    scopes = READ_SCOPES
    columns = ("subject_ref", "numeric_value", "proof_url")

    def read(self, actor: Actor, arguments: CellQuery) -> CellSubjects:
        rows, pagination, hidden = page_of_cell(actor, arguments)
        urls = (proof_url(actor, row.subject_kind, row.subject_ref) for row in rows)
        subjects = [
            CellSubject.model_validate(vars(row) | {"proof_url": url})
            for row, url in zip(rows, urls, strict=True)
        ]
        warning = hidden_notice(hidden, "labelled item")
        return CellSubjects(subjects=subjects, hidden=hidden, warning=warning, pagination=pagination)


USUAL_WIDTH = 0.1


def audit_outcome(audit: Queue, width: float = USUAL_WIDTH) -> CorrectedRate:
    assert audit.audited
    judged, metric = audit_population(audit), audit.rubric.parsed_questions[0].metric_name
    clusters = _passes_by_conversation(judged)
    passes, total = sum(passed for passed, _ in clusters), sum(count for _, count in clusters)
    items = list(
        QueueItem.across_projects.filter(queue=audit).values_list("subject_ref", "status", "blind_final")
    )
    said = {(audit.subject_kind, ref): as_passed(final.get(metric)) for ref, _, final in items}
    verdicts = {key: passed for key, passed in said.items() if passed is not None}
    labelled = Confusion.of((human, judge) for _, human, judge in pair_with_results(judged, verdicts))
    rest = passes - labelled.both_pass - labelled.judge_only, total - labelled.count
    awaiting = sum(
        not audit.closed_at and status in QueueItem.UNSETTLED and (audit.subject_kind, ref) not in verdicts
        for ref, status, _ in items
    )
    corrected, about = corrected_rate(labelled, *rest), counted_subjects(total, audit.subject_kind)
    return CorrectedRate(
        evaluator=EvaluatorRef.model_validate(audit.audited.ref),
        status="ready" if corrected else "too_few_labels",
        explanation=f"What people would pass of {about}, from {labelled.count:,} random, blind labels."
        if corrected
        else f"A corrected rate needs {FEWEST_LABELS} blind labels, and the audit has {labelled.count:,}.",
        queue_id=audit.queue_id,
        sampled_at=audit.created_at,
        raw=_raw_rate(clusters),
        corrected=Statistic(value=corrected.rate, interval=corrected.interval, count=labelled.count)
        if corrected
        else None,
        labels=labelled.count,
        awaiting=awaiting,
        left_out=len(items) - labelled.count - awaiting,
        width=width,
        more_labels=labels_for_width(labelled, *rest, width) if corrected else None,
    )


def _passes_by_conversation(judged: QuerySet[Result]) -> list[tuple[int, int]]:
    """Each conversation's number of passes, and of results."""
    rows = judged.values_list("run__conversation_id").annotate(
        passed=Count("pk", filter=Q(numeric_value=1)), count=Count("pk")
    )
    return [(passed, count) for _, passed, count in rows]


def _raw_rate(clusters: list[tuple[int, int]]) -> Statistic | None:
    """The evaluator's own pass rate, with its interval clustered by conversation as on the overview."""
    rate = clustered_mean(clusters)
    return Statistic(value=rate.mean, interval=rate.interval, count=rate.count) if rate else None


class RateQuery(EvaluatorRef):
    queue_id: UUID | None = Field(None, description="An audit of it. By default, the latest of production.")
    width: float = Field(USUAL_WIDTH, ge=0.005, le=1, description="0.1 is about five points either way.")


@register
class GetCorrectedRate(Read[RateQuery, CorrectedRate]):
    """Read a version's pass rate as corrected by a blind audit, and how many more labels would narrow it."""

    name = "get_corrected_rate"
    route = "/evaluation/evaluators/{evaluator_id}/versions/{version}/corrected-rate"
    command = "review corrected-rate"
    scopes = READ_SCOPES

    def read(self, actor: Actor, arguments: RateQuery) -> CorrectedRate:
        version = find_version(actor.project, arguments.evaluator_id, arguments.version)
        audits = queues_of(actor.project).filter(
            Q(queue_id=arguments.queue_id) if arguments.queue_id else OF_PRODUCTION, audited=version
        )
        if audit := audits.order_by("pk").last():
            return audit_outcome(audit, arguments.width)
        if arguments.queue_id:
            raise not_found("such audit of this version", "List the queues to find it.")
        return CorrectedRate(
            evaluator=EvaluatorRef.model_validate(version.ref),
            status="no_audit",
            explanation="Only labels on a random, blind sample can correct the rate. "
            "Start an audit of this version.",
            width=arguments.width,
        )


def label_from_audit(actor: Actor, version: EvaluatorVersion, readings: Sequence[GateReading]) -> str | None:
    """Give a gate's scores their blind labels from an audit, and return that audit's id.

    It is the newest audit that could have drawn every one of these results. Only then is the part of its
    sample that falls among them a random sample of them.
    """
    scored = [each for each in readings if each.value is not None]
    by_ref = {each.conversation_id or each.run_id: each for each in scored}
    kind = SubjectKind.CONVERSATION if any(each.conversation_id for each in scored) else SubjectKind.RUN
    for audit in queues_of(actor.project).filter(audited=version, subject_kind=kind).order_by("-pk"):
        # A result that has since replaced another could not be drawn, and may have read more than people did.
        unreplaced = audit_population(audit).filter(NEWEST)
        drawable = sum(unreplaced.filter(subject_ref__in=refs).count() for refs in in_batches(by_ref))
        if not by_ref or drawable < len(by_ref):
            continue
        metric = audit.rubric.parsed_questions[0].metric_name
        items = QueueItem.across_projects.filter(queue=audit)
        for ref, final in items.values_list("subject_ref", "blind_final"):
            if reading := by_ref.get(ref):
                reading.sampled, reading.human = True, as_passed(final.get(metric))
        return str(audit.queue_id)
    return None
