"""Scores subjects and stores the outcomes. A unique constraint allows one result a subject and version."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from django.db import transaction
from django.db.models import Exists, OuterRef, QuerySet

from evals.freshness import STALE
from evals.models import EvaluatorVersion, PaidAttempt, Result, Unmeasurable
from evals.scoring.outcome import Score, Unscored
from evals.subjects import Subject, evidence
from portal.core.inserting import insert_rows
from portal.runs.erasure.tombstones import hold_intact

IN_FLIGHT = Unscored(
    "run_incomplete", "The root span has not arrived, so the run may still be going. Try again later.", ()
)


@dataclass(frozen=True)
class Requester:
    origin: str
    label: str


def _results(version: EvaluatorVersion, kind: str, refs: Sequence[str]) -> QuerySet[Result]:
    return Result.across_projects.filter(evaluator=version, subject_kind=kind, subject_ref__in=refs)


def stored_results(
    version: EvaluatorVersion, kind: str, refs: Sequence[str], expectation: str = ""
) -> QuerySet[Result]:
    return _results(version, kind, refs).filter(expectation=expectation)


def scored_refs(version: EvaluatorVersion, kind: str, expectations: Mapping[str, str]) -> set[str]:
    """Of these subjects, each with its expectation, those that have a result."""
    stored = _results(version, kind, list(expectations)).values_list("subject_ref", "expectation")
    return {ref for ref, expectation in stored if expectations[ref] == expectation}


def stored_result(version: EvaluatorVersion, subject: Subject) -> Result | None:
    return (
        stored_results(version, subject.kind, [subject.ref], subject.expectation)
        .annotate(stale=STALE)
        .first()
    )


def score(version: EvaluatorVersion, subjects: Sequence[Subject]) -> list[Score | Unscored]:
    scorer = version.scorer
    seen = zip(subjects, evidence(subjects, scorer.needs_spans, scorer.needs_messages), strict=True)
    return [scorer(runs, subject.expected) for subject, runs in seen]


def score_unattended(version: EvaluatorVersion, subjects: Sequence[Subject]) -> list[Score | Unscored]:
    """A result is for good, so none is given unseen to half a run."""
    scores = zip(subjects, score(version, subjects), strict=True)
    return [IN_FLIGHT if subject.in_flight else outcome for subject, outcome in scores]


@transaction.atomic
def store(
    version: EvaluatorVersion,
    subjects: Sequence[Subject],
    outcomes: Sequence[Score | Unscored],
    requester: Requester,
    attempt: PaidAttempt | None = None,
) -> None:
    """All the subjects are of one kind."""
    if not subjects:
        return
    # A run may have been erased since it was read, and a check would bring its text back.
    intact = hold_intact(row.pk for subject in subjects for row in subject.rows)
    results, misses = [], []
    asked = {
        "origin": requester.origin,
        "requested_by": requester.label,
        "attempt_id": attempt and attempt.pk,
    }
    # Sorted, so that two writers meet each other's rows in the same order.
    for subject, outcome in sorted(zip(subjects, outcomes, strict=True), key=lambda pair: pair[0].ref):
        if any(row.pk not in intact for row in subject.rows):
            continue
        seen = _measurement(version, subject, outcome)
        if isinstance(outcome, Score):
            results.append({"numeric_value": outcome.value, "level": outcome.level, **asked, **seen})
        else:
            misses.append(Unmeasurable(code=outcome.code, reason=outcome.reason, **seen))
    insert_rows(Result, results, skip_conflicts=True)
    Unmeasurable.across_projects.bulk_create(
        misses,
        update_conflicts=True,
        unique_fields=["evaluator", "subject_kind", "subject_ref", "expectation"],
        update_fields=[
            "run",
            "run_revisions",
            "revision_total",
            "checks",
            "occurred_at",
            "evaluated_at",
            "code",
            "reason",
        ],
    )
    about = {"evaluator": version, "subject_kind": subjects[0].kind}
    scored = Result.across_projects.filter(
        **about, subject_ref=OuterRef("subject_ref"), expectation=OuterRef("expectation")
    )
    refs = [subject.ref for subject in subjects]
    Unmeasurable.across_projects.filter(Exists(scored), **about, subject_ref__in=refs).delete()


def _measurement(version: EvaluatorVersion, subject: Subject, outcome: Score | Unscored) -> dict[str, Any]:
    return {
        "project_id": version.project_id,
        "evaluator_id": version.pk,
        "subject_kind": subject.kind.value,
        "subject_ref": subject.ref,
        "expectation": subject.expectation,
        "run_id": subject.rows[0].pk,
        "run_revisions": subject.run_revisions,
        "revision_total": sum(row.revision for row in subject.rows),
        "occurred_at": subject.occurred_at,
        "checks": [
            {"description": check.description, "held": check.held, "observed": check.observed}
            for check in outcome.checks
        ],
    }
