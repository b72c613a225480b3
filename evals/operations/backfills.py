from pydantic import Field

from evals.backfilling import start_backfill
from evals.cautions import kind_cautions
from evals.queries.backfills import backfill_views
from evals.schemas.backfills import BackfillView
from evals.schemas.evaluators import EvaluatorRef
from evals.scoring.kinds import SubjectKind
from evals.subjects import count_matching, counted
from evals.versions import find_version
from portal.core.actors import Actor
from portal.core.registry.arguments import Arguments
from portal.core.registry.operation import Plan, Write, register
from portal.core.scopes import Scope
from portal.runs.filters import RunSelection
from portal.runs.queries import unsearchable_runs


class NewBackfill(Arguments):
    evaluator: EvaluatorRef
    subject_kind: SubjectKind | None = Field(None, description="By default, what the evaluator was made for.")
    filter: RunSelection = RunSelection()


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
        matching = count_matching(actor.project, kind, arguments.filter)
        effects = [
            f"Workers score what matches when you confirm, now {counted(matching, kind)}, with {version}.",
            "Stored results are reused. No model is called.",
            *kind_cautions(version, kind),
        ]
        if unindexed := unsearchable_runs(actor, arguments.filter):
            effects.append(f"The search does not cover {unindexed:,} new run(s) yet, so they are left out.")
        return Plan(
            before=None, proposed=arguments.model_dump(mode="json", exclude_none=True), effects=effects
        )

    def apply(self, actor: Actor, arguments: NewBackfill) -> BackfillView:
        version = find_version(actor.project, **arguments.evaluator.model_dump())
        kind = arguments.subject_kind or SubjectKind(version.subject_kind)
        return backfill_views([start_backfill(actor, version, kind, arguments.filter)])[0]

    def summarise(self, arguments: NewBackfill, receipt: BackfillView) -> str:
        evaluator = f"{receipt.evaluator.evaluator_id} version {receipt.evaluator.version}"
        return f"Started scoring {counted(receipt.total, receipt.subject_kind)} with {evaluator}."
