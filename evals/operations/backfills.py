from typing import Any

from pydantic import Field

from evals.backfilling import (
    cancel_backfill,
    retry_backfill,
    retryable_batches,
    start_backfill,
    unscored_among,
    unscored_runs,
)
from evals.cautions import kind_cautions, search_cautions
from evals.paid.previews import EXAMPLES_TRIED, example_request, may_count, paid_effects, work_in_words
from evals.queries.backfills import GetBackfill, backfill_views, find_backfill
from evals.schemas.backfills import BackfillRef, BackfillView
from evals.schemas.evaluators import EvaluatorRef
from evals.schemas.results import Rescore
from evals.scoring.expectation import Expectation
from evals.scoring.kinds import SubjectKind
from evals.subjects import count_matching, counted, ref_column
from evals.versions import find_version
from portal.core.actors import Actor
from portal.core.registry.arguments import Arguments
from portal.core.registry.operation import Plan, Write, register
from portal.core.scopes import Scope
from portal.runs.filters import RunSelection
from replayproof.common.refusals import Refusal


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
    input = NewBackfill
    output = BackfillView

    def plan(self, actor: Actor, arguments: NewBackfill) -> Plan:
        version = find_version(actor.project, **arguments.evaluator.model_dump())
        kind = arguments.subject_kind or SubjectKind(version.subject_kind)
        # The counts are no part of the plan, or a project that receives traces could never confirm.
        now, cost = "", []
        if may_count(actor, kind, arguments.filter):
            matching = count_matching(actor, kind, arguments.filter)
            now = f", now {counted(matching, kind)},"
            if version.is_paid:
                unscored = unscored_runs(actor, version, kind, arguments.filter, arguments.rescore)
                calls = unscored.values_list(ref_column(kind)).distinct().count()
                cost = [work_in_words(version, kind, matching, calls)]
        effects = [
            f"Workers score what matches when you confirm{now} with {version}.",
            "Stale results are scored again, and the others are reused."
            if arguments.rescore
            else "Stored results are reused, even stale ones.",
            *cost,
            *(paid_effects(version) if version.is_paid else ["No model is called."]),
            *kind_cautions(version, kind),
            *search_cautions(actor, arguments.filter),
        ]
        return Plan(
            before=None, proposed=arguments.model_dump(mode="json", exclude_none=True), effects=effects
        )

    def illustrate(self, actor: Actor, arguments: NewBackfill) -> dict[str, Any]:
        version = find_version(actor.project, **arguments.evaluator.model_dump())
        if not version.is_paid:
            return {}
        kind = arguments.subject_kind or SubjectKind(version.subject_kind)
        unscored = unscored_runs(actor, version, kind, arguments.filter, arguments.rescore)
        newest = unscored.order_by("-occurred_at", "-pk").values_list(ref_column(kind), flat=True)
        return example_request(actor, version, among=(kind, list(newest[:EXAMPLES_TRIED])))

    def apply(self, actor: Actor, arguments: NewBackfill) -> BackfillView:
        version = find_version(actor.project, **arguments.evaluator.model_dump())
        kind = arguments.subject_kind or SubjectKind(version.subject_kind)
        return backfill_views([start_backfill(actor, version, kind, arguments.filter, arguments.rescore)])[0]

    def summarise(self, arguments: NewBackfill, receipt: BackfillView) -> str:
        return f"Started scoring {counted(receipt.total, receipt.subject_kind)} with {receipt.evaluator}."


@register
class RetryBackfill(Write[BackfillRef, BackfillView]):
    """Try again the subjects of a judge's backfill that failed or were refused."""

    name = "retry_backfill"
    route = "/evaluation/backfills/{backfill_id}/retry"
    command = "evals backfills retry"
    scopes = (Scope.EVALS_WRITE,)
    input = BackfillRef
    output = BackfillView

    def plan(self, actor: Actor, arguments: BackfillRef) -> Plan:
        backfill = find_backfill(actor, arguments)
        if backfill.batches.filter(finished_at=None).exists():
            raise Refusal(
                "backfill_running", "The backfill is still running. Wait for it, or cancel it.", 409
            )
        waiting = list(retryable_batches(backfill).values_list("subject_refs", "expectations"))
        if not waiting:
            message = "The backfill holds no subject to try again. A new one scores whatever has no result."
            raise Refusal("nothing_to_retry", message, 409)
        version, kind = backfill.evaluator, backfill.subject_kind
        subjects = [
            (ref, Expectation(**expected[ref]) if expected and ref in expected else None)
            for refs, expected in waiting
            for ref in refs
        ]
        calls = len(unscored_among(version, kind, subjects, backfill.rescore))
        effects = [
            f"Workers try again what failed or was refused, with {version}.",
            work_in_words(version, kind, len(subjects), calls),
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
    input = BackfillRef
    output = BackfillView

    def plan(self, actor: Actor, arguments: BackfillRef) -> Plan:
        backfill = GetBackfill().read(actor, arguments)
        proposed = {"backfill_id": str(backfill.backfill_id), "evaluator": backfill.evaluator.model_dump()}
        effect = "Subjects that no worker has begun are left unscored. Calls that are under way still end."
        return Plan(before=None, proposed=proposed, effects=[effect])

    def apply(self, actor: Actor, arguments: BackfillRef) -> BackfillView:
        cancel_backfill(actor.project, arguments.backfill_id)
        return GetBackfill().read(actor, arguments)

    def summarise(self, arguments: BackfillRef, receipt: BackfillView) -> str:
        return f"Cancelled a backfill of {receipt.evaluator}."
