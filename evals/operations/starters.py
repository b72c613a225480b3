import json
from dataclasses import asdict
from uuid import UUID

from pydantic import BaseModel, Field

from evals.backfilling import start_backfill
from evals.operations.evaluators import next_version
from evals.schemas.evaluators import EvaluatorDefinition, EvaluatorRef
from evals.scoring.starters import OUTDATED, STARTERS, Starter
from evals.versions import newest_versions, versions_of
from portal.core.actors import Actor
from portal.core.models import Project
from portal.core.registry.arguments import Arguments
from portal.core.registry.operation import Plan, Write, register
from portal.core.scopes import Scope
from portal.runs.filters import RunSelection
from replayproof.common.refusals import Refusal


class StarterOptions(Arguments):
    backfill: bool = Field(True, description="Also score the runs that are already stored.")


class StartersAdded(BaseModel):
    evaluators: list[EvaluatorRef]
    backfill_ids: list[UUID]


def missing_starters(project: Project) -> list[Starter]:
    """Those that the project lacks, or holds unedited in an outdated form."""
    ids = [starter.evaluator_id for starter in STARTERS]
    current = {
        version.evaluator_id
        for version in newest_versions(project).filter(evaluator_id__in=ids)
        if OUTDATED.get(version.evaluator_id) != (version.display_name, json.loads(version.config_json))
    }
    return [starter for starter in STARTERS if starter.evaluator_id not in current]


def _effect(project: Project, starter: Starter) -> str:
    if last := versions_of(project, starter.evaluator_id).first():
        return (
            f"Adds “{starter.display_name}” as version {last.version + 1}. {starter.description} "
            f"Gates and sampling rules that name version {last.version} keep it until you change them."
        )
    return f"Adds “{starter.display_name}”. {starter.description}"


@register
class AddStarterEvaluators(Write[StarterOptions, StartersAdded]):
    """Add the free evaluators that suit any agent, and score the stored runs with them."""

    name = "add_starter_evaluators"
    route = "/evaluation/starter-evaluators"
    command = "evals evaluators add-starters"
    scopes = (Scope.EVALS_WRITE,)
    input = StarterOptions
    output = StartersAdded

    def plan(self, actor: Actor, arguments: StarterOptions) -> Plan:
        starters = missing_starters(actor.project)
        if not starters:
            message = "This project has every starter evaluator. To change one, create its next version."
            raise Refusal("already_added", message, 409)
        effects = [_effect(actor.project, starter) for starter in starters]
        if arguments.backfill:
            effects.append("Workers score the stored runs with each. No model is called.")
        return Plan(
            before=None, proposed={"evaluators": [each.evaluator_id for each in starters]}, effects=effects
        )

    def apply(self, actor: Actor, arguments: StarterOptions) -> StartersAdded:
        added = StartersAdded(evaluators=[], backfill_ids=[])
        for starter in missing_starters(actor.project):
            version, _ = next_version(actor, EvaluatorDefinition(**asdict(starter)))
            version.save()
            added.evaluators.append(EvaluatorRef.model_validate(version.ref))
            if arguments.backfill:
                backfill = start_backfill(actor, version, starter.subject_kind, RunSelection())
                added.backfill_ids.append(backfill.backfill_id)
        return added

    def summarise(self, arguments: StarterOptions, receipt: StartersAdded) -> str:
        return f"Added the starter evaluators {', '.join(each.evaluator_id for each in receipt.evaluators)}."
