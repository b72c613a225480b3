"""Show how a rule would score recent runs or conversations, without storing anything."""

from pydantic import BaseModel, Field

from evals.models import EvaluatorVersion
from evals.results.blind_review import visible_subjects
from evals.results.storage import score_subjects
from evals.results.subjects import Subject, load_subjects, matching_refs, proof_path
from evals.scoring.kinds import SubjectKind
from evals.scoring.scorer import Score, Unscored
from portal.core.actors import Actor
from portal.runs.filters import RunFilter

RECENT_RUNS = 100
EXCERPT_LENGTH = 120


class DryRunScore(BaseModel):
    subject_ref: str
    proof_url: str
    input: str | None = Field(description="The start of the person's message.")
    numeric_value: float | None
    previous_value: float | None
    flips: bool
    why: list[str] = Field(description="The checks that did not hold, or the reason there is no verdict.")


class DryRun(BaseModel):
    subject_kind: SubjectKind
    tried: int
    hidden: int = Field(description="Recent subjects that were not tried, since you are blind to them.")
    passed: int
    failed: int
    unmeasurable: int
    compared_with_version: int | None
    flipped: int | None
    subjects: list[DryRunScore] = Field(description="Flips first, then failures, then those with no verdict.")


def dry_run(actor: Actor, version: EvaluatorVersion, previous: EvaluatorVersion | None) -> DryRun:
    """The answer quotes traces, so call this only for an actor who may read them."""
    # Asking a judge costs money, so an earlier version that is a judge is not compared.
    previous = None if previous and previous.is_paid else previous
    kind = SubjectKind(version.subject_kind)
    recent = load_subjects(actor.project, kind, matching_refs(actor, kind, RunFilter(), RECENT_RUNS))
    subjects = visible_subjects(recent, actor)
    # Score the earlier version again, so that a flip comes from the rule and not from spans that came later.
    before = score_subjects(previous, subjects) if previous else [None] * len(subjects)
    entries = [
        _entry(actor, *each) for each in zip(subjects, score_subjects(version, subjects), before, strict=True)
    ]
    entries.sort(key=lambda entry: (not entry.flips, entry.numeric_value == 1, entry.numeric_value is None))
    values = [entry.numeric_value for entry in entries]
    return DryRun(
        subject_kind=kind,
        tried=len(entries),
        hidden=len(recent) - len(subjects),
        passed=values.count(1),
        failed=len(values) - values.count(1) - values.count(None),
        unmeasurable=values.count(None),
        compared_with_version=previous.version if previous else None,
        flipped=sum(entry.flips for entry in entries) if previous else None,
        subjects=entries,
    )


def _entry(
    actor: Actor, subject: Subject, now: Score | Unscored, before: Score | Unscored | None
) -> DryRunScore:
    said = subject.rows[0].input
    why = [
        check.description + (f" (saw: {check.observed})" if check.observed else "")
        for check in now.checks
        if check.held is False
    ]
    return DryRunScore(
        subject_ref=subject.ref,
        proof_url=actor.base_url + proof_path(actor.project, subject.kind, subject.ref),
        input=said[:EXCERPT_LENGTH] if said else None,
        numeric_value=_value(now),
        previous_value=_value(before),
        flips=before is not None and _value(before) != _value(now),
        why=[now.reason] if isinstance(now, Unscored) else [] if now.value == 1 else why,
    )


def _value(outcome: Score | Unscored | None) -> float | None:
    return outcome.value if isinstance(outcome, Score) else None
