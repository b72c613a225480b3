"""Writes that create, retry and cancel backfills, and the functions that store their batches."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any
from uuid import UUID

from django.db.models import Exists, OuterRef, QuerySet
from django.utils import timezone
from pydantic import Field

from evals.backfills.queries import BackfillRef, BackfillView, GetBackfill, backfill_views, find_backfill
from evals.backfills.tasks import wake_scorers
from evals.budgets.judge_requests import (
    EXAMPLES_TRIED,
    describe_work,
    example_request,
    may_see_counts,
    paid_effects,
)
from evals.evaluators.queries import find_version
from evals.evaluators.schemas import EvaluatorRef
from evals.models import Backfill, BackfillBatch, EvaluatorVersion, Result
from evals.results.freshness import CURRENT, STALE
from evals.results.schemas import Rescore
from evals.results.storage import scored_refs
from evals.results.subjects import (
    count_matching,
    counted_subjects,
    kind_cautions,
    matching_refs,
    matching_runs,
    ref_column,
    search_cautions,
)
from evals.scoring.kinds import SubjectKind
from evals.scoring.scorer import Expectation
from portal.core.actors import Actor
from portal.core.bulk import IDS_A_QUERY
from portal.core.models import Project
from portal.core.registry.arguments import Arguments
from portal.core.registry.operation import Plan, Write, register
from portal.core.scopes import Scope
from portal.runs.filters import RunSelection
from portal.runs.models import StoredRun
from replayproof.common.refusals import Refusal

SUBJECTS_A_BATCH = {SubjectKind.RUN: 500, SubjectKind.CONVERSATION: 100}

# Each subject's id, with what its case expects if the evaluator compares with a case.
SubjectsToScore = Sequence[tuple[str, Expectation | None]]


class NewBackfill(Arguments):
    evaluator: EvaluatorRef
    subject_kind: SubjectKind | None = Field(None, description="By default, what the evaluator was made for.")
    filter: RunSelection = RunSelection()
    rescore: Rescore = False


@register
class CreateBackfill(Write[NewBackfill, BackfillView]):
    """Have the workers score every stored run or conversation that matches a filter."""

    name = "create_backfill"
    route = "/evaluation/backfills"
    command = "evals backfills create"
    scopes = (Scope.EVALS_WRITE,)

    def plan(self, actor: Actor, arguments: NewBackfill) -> Plan:
        version, kind = _version_and_kind(actor, arguments)
        # The token does not depend on the counts, or a project that receives traces could never confirm.
        now, cost = "", []
        if may_see_counts(actor, kind, arguments.filter):
            matching = count_matching(actor, kind, arguments.filter)
            now = f", now {counted_subjects(matching, kind)},"
            if version.is_paid:
                unscored = unscored_runs(actor, version, kind, arguments.filter, arguments.rescore)
                calls = unscored.values_list(ref_column(kind)).distinct().count()
                cost = [describe_work(version, kind, matching, calls)]
        effects = [
            f"Workers score what matches when you confirm{now} with {version.quoted}.",
            "Stale results are scored again, and the others are reused."
            if arguments.rescore
            else "Stored results are reused, even stale ones.",
            *cost,
            *paid_effects(version),
            *kind_cautions(version, kind),
            *search_cautions(actor, arguments.filter),
        ]
        return Plan(
            before=None, proposed=arguments.model_dump(mode="json", exclude_none=True), effects=effects
        )

    def illustrate(self, actor: Actor, arguments: NewBackfill) -> dict[str, Any]:
        version, kind = _version_and_kind(actor, arguments)
        if not version.is_paid:
            return {}
        unscored = unscored_runs(actor, version, kind, arguments.filter, arguments.rescore)
        newest = unscored.order_by("-occurred_at", "-pk").values_list(ref_column(kind), flat=True)
        return example_request(actor, version, among=(kind, list(newest[:EXAMPLES_TRIED])))

    def apply(self, actor: Actor, arguments: NewBackfill) -> BackfillView:
        version, kind = _version_and_kind(actor, arguments)
        return backfill_views([start_backfill(actor, version, kind, arguments.filter, arguments.rescore)])[0]

    def summarise(self, arguments: NewBackfill, receipt: BackfillView) -> str:
        subjects = counted_subjects(receipt.total, receipt.subject_kind)
        return f"Started scoring {subjects} with {receipt.evaluator}."


def _version_and_kind(actor: Actor, arguments: NewBackfill) -> tuple[EvaluatorVersion, SubjectKind]:
    version = find_version(actor.project, **arguments.evaluator.model_dump())
    return version, arguments.subject_kind or SubjectKind(version.subject_kind)


@register
class RetryBackfill(Write[BackfillRef, BackfillView]):
    """Try again what failed or was refused in a judge's backfill."""

    name = "retry_backfill"
    route = "/evaluation/backfills/{backfill_id}/retry"
    command = "evals backfills retry"
    scopes = (Scope.EVALS_WRITE,)

    def plan(self, actor: Actor, arguments: BackfillRef) -> Plan:
        backfill = find_backfill(actor, arguments)
        if backfill.batches.filter(finished_at=None).exists():
            raise Refusal(
                "backfill_running", "The backfill is still running. Wait for it, or cancel it.", 409
            )
        waiting = list(retryable_batches(backfill).values_list("subject_refs", "expectations"))
        if not waiting:
            message = "The backfill has nothing to try again. A new one scores whatever has no result."
            raise Refusal("nothing_to_retry", message, 409)
        version, kind = backfill.evaluator, backfill.subject_kind
        subjects = [
            (ref, Expectation(**expected[ref]) if expected and ref in expected else None)
            for refs, expected in waiting
            for ref in refs
        ]
        calls = len(unscored_among(version, kind, subjects, backfill.rescore))
        effects = [
            f"Workers try again what failed or was refused, with {version.quoted}.",
            describe_work(version, kind, len(subjects), calls),
            *paid_effects(version),
        ]
        proposed = {"backfill_id": str(backfill.backfill_id), "evaluator": version.ref}
        return Plan(before=None, proposed=proposed, effects=effects)

    def apply(self, actor: Actor, arguments: BackfillRef) -> BackfillView:
        retry_backfill(actor, find_backfill(actor, arguments))
        return GetBackfill().read(actor, arguments)

    def summarise(self, arguments: BackfillRef, receipt: BackfillView) -> str:
        return f"Retried a backfill of {receipt.evaluator}."


@register
class CancelBackfill(Write[BackfillRef, BackfillView]):
    """Stop a backfill. What it has scored stays, and the rest counts as refused."""

    name = "cancel_backfill"
    route = "/evaluation/backfills/{backfill_id}/cancel"
    command = "evals backfills cancel"
    scopes = (Scope.EVALS_WRITE,)
    limited = False

    def plan(self, actor: Actor, arguments: BackfillRef) -> Plan:
        backfill = GetBackfill().read(actor, arguments)
        proposed = {"backfill_id": str(backfill.backfill_id), "evaluator": backfill.evaluator.model_dump()}
        effect = "What no worker has begun is not scored. Calls that are under way still end."
        return Plan(before=None, proposed=proposed, effects=[effect])

    def apply(self, actor: Actor, arguments: BackfillRef) -> BackfillView:
        cancel_backfill(actor.project, arguments.backfill_id)
        return GetBackfill().read(actor, arguments)

    def summarise(self, arguments: BackfillRef, receipt: BackfillView) -> str:
        return f"Cancelled a backfill of {receipt.evaluator}."


def start_backfill(
    actor: Actor, version: EvaluatorVersion, kind: SubjectKind, wanted: RunSelection, rescore: bool = False
) -> Backfill:
    """Fix the subjects now, so that the total does not move while new runs arrive."""
    subjects = [(ref, None) for ref in matching_refs(actor, kind, wanted)]
    chosen_by = wanted.model_dump(mode="json", exclude_none=True)
    return queue_backfill(actor, version, kind, chosen_by, subjects, rescore)


def queue_backfill(
    actor: Actor,
    version: EvaluatorVersion,
    kind: SubjectKind,
    chosen_by: dict[str, Any],
    subjects: SubjectsToScore,
    rescore: bool = False,
) -> Backfill:
    backfill = Backfill(
        project=actor.project,
        evaluator=version,
        subject_kind=kind.value,
        filter=chosen_by,
        rescore=rescore,
        total=len(subjects),
        origin=actor.origin,
        requested_by=actor.label,
    )
    backfill.save()
    batches = (
        BackfillBatch(
            backfill=backfill,
            paid=version.is_paid,
            subject_refs=list(batch),
            expectations={ref: asdict(expected) for ref, expected in batch.items() if expected} or None,
        )
        for batch in _batches(subjects, 1 if version.is_paid else SUBJECTS_A_BATCH[kind])
    )
    BackfillBatch.objects.bulk_create(batches, batch_size=500)
    wake_scorers()
    return backfill


def _batches(subjects: SubjectsToScore, size: int) -> list[dict[str, Expectation | None]]:
    """A subject that comes twice, with two expectations, goes into two batches."""
    batches: list[dict[str, Expectation | None]] = []
    for ref, expected in subjects:
        if not batches or len(batches[-1]) == size or ref in batches[-1]:
            batches.append({})
        batches[-1][ref] = expected
    return batches


def unscored_runs(
    actor: Actor, version: EvaluatorVersion, kind: SubjectKind, wanted: RunSelection, rescore: bool
) -> QuerySet[StoredRun]:
    results = Result.across_projects.filter(
        CURRENT, evaluator=version, subject_kind=kind, subject_ref=OuterRef(ref_column(kind))
    )
    reused = results.alias(stale=STALE).filter(stale=False) if rescore else results
    return matching_runs(actor, kind, wanted).exclude(Exists(reused))


def unscored_among(
    version: EvaluatorVersion, kind: str, subjects: SubjectsToScore, rescore: bool = False
) -> SubjectsToScore:
    unscored = []
    for batch in _batches(subjects, IDS_A_QUERY):
        digests = {ref: expected.digest if expected else "" for ref, expected in batch.items()}
        scored = scored_refs(version, kind, digests, rescore)
        unscored += [(ref, expected) for ref, expected in batch.items() if ref not in scored]
    return unscored


def cancel_backfill(project: Project, backfill_id: UUID, why: str = "The backfill was cancelled.") -> None:
    open_ones = BackfillBatch.objects.filter(
        backfill__project=project, backfill__backfill_id=backfill_id, finished_at=None
    )
    ended = {"finished_at": timezone.now(), "refusal": why}
    open_ones.filter(paid=True).update(refused=1, **ended)
    for batch in open_ones.all():
        open_ones.filter(pk=batch.pk).update(refused=len(batch.subject_refs), subject_refs=[], **ended)


def retryable_batches(backfill: Backfill) -> QuerySet[BackfillBatch]:
    return backfill.batches.exclude(finished_at=None).exclude(subject_refs=[])


def retry_backfill(actor: Actor, backfill: Backfill) -> None:
    """Queue the failed and refused subjects again. Whoever retries pays, and earlier tries are forgotten."""
    backfill.retried_at, backfill.origin, backfill.requested_by = timezone.now(), actor.origin, actor.label
    backfill.save()
    ended = retryable_batches(backfill)
    # Those that failed go last. If the fault is their own, they would otherwise pause the others again.
    again = [
        BackfillBatch(backfill=backfill, paid=True, subject_refs=refs, expectations=expectations)
        for refs, expectations in ended.select_for_update()
        .order_by("unmeasurable", "pk")
        .values_list("subject_refs", "expectations")
    ]
    ended.delete()
    BackfillBatch.objects.bulk_create(again, batch_size=500)
    wake_scorers()
