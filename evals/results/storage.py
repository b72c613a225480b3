"""Scores subjects and stores the outcomes, so that a version gives one result for the same evidence."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from django.db import transaction
from django.db.models import Exists, OuterRef, QuerySet

from evals.models import EvaluatorVersion, PaidAttempt, Replacement, Result, Unmeasurable
from evals.models.results import SUBJECT
from evals.results.freshness import NEWEST, STALE, evidence_key
from evals.results.subjects import Subject, load_evidence
from evals.scoring.kinds import SubjectKind
from evals.scoring.scorer import Score, Unscored
from portal.core.bulk import in_batches, insert_rows
from portal.runs.erasure.tombstones import lock_unerased
from portal.runs.models import StoredRun

IN_FLIGHT = Unscored(
    "run_incomplete", "The root span has not arrived, so the run may still be going. Try again later.", ()
)


@dataclass(frozen=True)
class Requester:
    """Who asked for a score: the account that is charged, and its name for people."""

    origin: str
    label: str


def _results(version: EvaluatorVersion, kind: str, refs: Sequence[str]) -> QuerySet[Result]:
    return Result.across_projects.filter(evaluator=version, subject_kind=kind, subject_ref__in=refs)


def stored_results(
    version: EvaluatorVersion, kind: str, refs: Sequence[str], expectation: str = ""
) -> QuerySet[Result]:
    return _results(version, kind, refs).filter(NEWEST, expectation=expectation)


def scored_refs(
    version: EvaluatorVersion, kind: str, expectations: Mapping[str, str], rescore: bool = False
) -> set[str]:
    """`expectations` maps each subject's id to a digest. With `rescore`, stale results do not count."""
    results = _results(version, kind, list(expectations)).filter(NEWEST)
    if rescore:
        results = results.alias(stale=STALE).filter(stale=False)
    stored = results.values_list("subject_ref", "expectation")
    return {ref for ref, expectation in stored if expectations[ref] == expectation}


def stored_result(version: EvaluatorVersion, subject: Subject) -> Result | None:
    return (
        stored_results(version, subject.kind, [subject.ref], subject.expectation)
        .annotate(stale=STALE)
        .first()
    )


def reusable_result(version: EvaluatorVersion, subject: Subject, rescore: bool) -> Result | None:
    stored = stored_result(version, subject)
    return None if stored and rescore and _is_outdated(stored, version, subject) else stored


def _is_outdated(result: Result, version: EvaluatorVersion, subject: Subject) -> bool:
    """Whether the subject was loaded with later evidence than the result read.

    Differing evidence is not enough, because a slow worker may hold earlier evidence than the stored result.
    """
    key = subject.rows[0].pk, evidence_key(subject.rows, version.reads_feedback)
    read, seen = subject.run_revisions, result.run_revisions
    if key == (result.run_id, result.evidence_key) or any(read[run] < seen.get(run, 0) for run in read):
        return False
    turns = StoredRun.across_projects.filter(project=version.project_id, conversation_id=subject.ref)
    return not turns.filter(run_id__in=seen.keys() - read.keys()).exists()


def score_subjects(version: EvaluatorVersion, subjects: Sequence[Subject]) -> list[Score | Unscored]:
    rule = version.rule
    seen = zip(subjects, load_evidence(subjects, rule.reads()), strict=True)
    return [rule(runs, subject.expected) for subject, runs in seen]


def score_in_background(version: EvaluatorVersion, subjects: Sequence[Subject]) -> list[Score | Unscored]:
    """Give no result to a run that may still be going, since nobody previews background work."""
    scores = zip(subjects, score_subjects(version, subjects), strict=True)
    return [IN_FLIGHT if subject.in_flight else outcome for subject, outcome in scores]


@transaction.atomic
def store_outcomes(
    version: EvaluatorVersion,
    subjects: Sequence[Subject],
    outcomes: Sequence[Score | Unscored],
    requester: Requester,
    attempt: PaidAttempt | None = None,
) -> None:
    """The subjects must be of one kind. Only a score that rests on later evidence replaces a result."""
    if not subjects:
        return
    # A run may have been erased since it was read, and storing a check would bring its text back.
    # Locking the runs also makes rival writers take turns, so the second sees what the first stored.
    intact = lock_unerased(row.pk for subject in subjects for row in subject.rows)
    earlier = _earlier_results(version, subjects)
    joined = _joined_to_a_scored_conversation(version, subjects)
    results, unmeasurable, replaced = [], [], {}
    requested = {
        "origin": requester.origin,
        "requested_by": requester.label,
        "attempt_id": attempt and attempt.pk,
    }
    # Two writers that insert in the same order cannot deadlock.
    for subject, outcome in sorted(zip(subjects, outcomes, strict=True), key=lambda pair: pair[0].ref):
        if subject.ref in joined or any(row.pk not in intact for row in subject.rows):
            continue
        seen = _measurement_columns(version, subject, outcome)
        if isinstance(outcome, Unscored):
            unmeasurable.append(Unmeasurable(code=outcome.code, reason=outcome.reason, **seen))
            continue
        own = [each for each in earlier[subject.ref] if each.subject_ref == subject.ref]
        if any(vars(each)["counts"] and not _is_outdated(each, version, subject) for each in own):
            continue
        number = max((each.number for each in own), default=0) + 1
        scored_as = {"number": number, "numeric_value": outcome.value, "level": outcome.level}
        results.append(scored_as | requested | seen)
        for each in earlier[subject.ref]:
            if vars(each)["counts"]:
                replaced[each] = subject.ref, subject.expectation, number
    insert_rows(Result, results, skip_conflicts=True)
    _mark_replaced(version, subjects[0].kind, replaced)
    Unmeasurable.across_projects.bulk_create(
        unmeasurable,
        update_conflicts=True,
        unique_fields=SUBJECT,
        update_fields=[
            "run",
            "run_revisions",
            "revision_total",
            "evidence_key",
            "checks",
            "occurred_at",
            "evaluated_at",
            "code",
            "reason",
        ],
    )
    about = {"evaluator": version, "subject_kind": subjects[0].kind}
    scored = Result.across_projects.filter(
        NEWEST, **about, subject_ref=OuterRef("subject_ref"), expectation=OuterRef("expectation")
    )
    refs = [subject.ref for subject in subjects]
    Unmeasurable.across_projects.filter(Exists(scored), **about, subject_ref__in=refs).delete()


def _earlier_results(version: EvaluatorVersion, subjects: Sequence[Subject]) -> dict[str, set[Result]]:
    """Each subject's earlier results, including those of conversations that have since joined it."""
    kind, by_ref = subjects[0].kind, {subject.ref: subject for subject in subjects}

    def read(results: QuerySet[Result]) -> QuerySet[Result]:
        return results.annotate(counts=NEWEST).defer("checks")

    pairs = [(by_ref[each.subject_ref], each) for each in read(_results(version, kind, list(by_ref)))]
    if kind == SubjectKind.CONVERSATION:
        by_run = {row.pk: subject for subject in subjects for row in subject.rows}
        for pks in in_batches(by_run):
            joined = Result.across_projects.filter(evaluator=version, subject_kind=kind, run__in=pks)
            pairs += [(by_run[each.run_id], each) for each in read(joined)]
    found: dict[str, set[Result]] = {ref: set() for ref in by_ref}
    for subject, result in pairs:
        if result.expectation == subject.expectation:
            found[subject.ref].add(result)
    return found


def _joined_to_a_scored_conversation(version: EvaluatorVersion, subjects: Sequence[Subject]) -> set[str]:
    if subjects[0].kind != SubjectKind.CONVERSATION:
        return set()
    by_run = {subject.rows[0].pk: subject for subject in subjects}
    now = StoredRun.across_projects.filter(pk__in=by_run).values_list("pk", "conversation_id")
    moved = [(by_run[pk], ref) for pk, ref in now if ref != by_run[pk].ref]
    scored = scored_refs(
        version, subjects[0].kind, {ref: each.expectation for each, ref in moved}, rescore=True
    )
    return {each.ref for each, ref in moved if ref in scored}


def _mark_replaced(
    version: EvaluatorVersion, kind: str, replaced: Mapping[Result, tuple[str, str, int]]
) -> None:
    """`replaced` maps each old result to the subject, expectation and number of its successor."""
    stored = _results(version, kind, [ref for ref, _, _ in replaced.values()])
    pks = {row[1:]: row[0] for row in stored.values_list("pk", "subject_ref", "expectation", "number")}
    rows = [
        {"project_id": version.project_id, "result_id": old.pk, "run_id": old.run_id, "by_id": pks[successor]}
        for old, successor in replaced.items()
    ]
    insert_rows(Replacement, rows, skip_conflicts=True)


def _measurement_columns(
    version: EvaluatorVersion, subject: Subject, outcome: Score | Unscored
) -> dict[str, Any]:
    return {
        "project_id": version.project_id,
        "evaluator_id": version.pk,
        "subject_kind": subject.kind.value,
        "subject_ref": subject.ref,
        "expectation": subject.expectation,
        "run_id": subject.rows[0].pk,
        "run_revisions": subject.run_revisions,
        "revision_total": sum(row.revision for row in subject.rows),
        "evidence_key": evidence_key(subject.rows, version.reads_feedback),
        "reads_feedback": version.reads_feedback,
        "occurred_at": subject.occurred_at,
        "checks": [
            {"description": check.description, "held": check.held, "observed": check.observed}
            for check in outcome.checks
        ],
    }
