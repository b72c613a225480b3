from typing import Any

from pydantic import Field

from evals.backfilling import cancel_backfill, start_backfill
from evals.cautions import kind_cautions, search_cautions
from evals.paid.previews import example_request, paid_effects
from evals.queries.backfills import GetBackfill, backfill_views
from evals.schemas.backfills import BackfillRef, BackfillView
from evals.schemas.evaluators import EvaluatorRef
from evals.schemas.results import Rescore
from evals.scoring.kinds import SubjectKind
from evals.subjects import count_matching, counted
from evals.versions import find_version
from portal.core.actors import Actor
from portal.core.registry.arguments import Arguments
from portal.core.registry.operation import Plan, Write, register
from portal.core.scopes import Scope
from portal.runs.filters import RunSelection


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
        # The count is no part of the plan, or a project that receives traces could never confirm.
        matching = count_matching(actor, kind, arguments.filter)
        effects = [
            f"Workers score what matches when you confirm, now {counted(matching, kind)}, with {version}.",
            "Stale results are scored again, and the others are reused."
            if arguments.rescore
            else "Stored results are reused, even stale ones.",
            *(paid_effects(version) if version.is_paid else ["No model is called."]),
            *kind_cautions(version, kind),
            *search_cautions(actor, arguments.filter),
        ]
        return Plan(
            before=None, proposed=arguments.model_dump(mode="json", exclude_none=True), effects=effects
        )

    def illustrate(self, actor: Actor, arguments: NewBackfill) -> dict[str, Any]:
        version = find_version(actor.project, **arguments.evaluator.model_dump())
        return example_request(actor, version) if version.is_paid else {}

    def apply(self, actor: Actor, arguments: NewBackfill) -> BackfillView:
        version = find_version(actor.project, **arguments.evaluator.model_dump())
        kind = arguments.subject_kind or SubjectKind(version.subject_kind)
        return backfill_views([start_backfill(actor, version, kind, arguments.filter, arguments.rescore)])[0]

    def summarise(self, arguments: NewBackfill, receipt: BackfillView) -> str:
        return f"Started scoring {counted(receipt.total, receipt.subject_kind)} with {receipt.evaluator}."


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
