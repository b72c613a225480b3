"""Writes that create an evaluator's next version, and that add the starter evaluators."""

import json
from dataclasses import asdict, replace
from typing import Any
from uuid import UUID

from django.conf import settings
from pydantic import BaseModel, Field

from evals.backfills.operations import start_backfill
from evals.budgets.judge_requests import example_request, paid_effects
from evals.evaluators.dry_run import dry_run
from evals.evaluators.queries import newest_versions, versions_of
from evals.evaluators.schemas import EvaluatorDefinition, EvaluatorRef, EvaluatorView
from evals.evaluators.vocabulary import (
    has_runs,
    refuse_unseen_prohibitions,
)
from evals.models import EvaluatorVersion
from evals.scoring.config import InvalidConfig
from evals.scoring.kinds import SubjectKind, build_scorer
from evals.scoring.scorer import in_words
from evals.scoring.starters import OUTDATED, STARTERS, Starter
from portal.core.actors import Actor
from portal.core.models import Project
from portal.core.registry.arguments import Arguments
from portal.core.registry.operation import Plan, Write, register
from portal.core.scopes import Scope
from portal.runs.filters import RunSelection, recent_tools
from replayproof.common.refusals import Refusal, did_you_mean


@register
class CreateEvaluator(Write[EvaluatorDefinition, EvaluatorView]):
    """Create an evaluator, or the next version of one. The preview tries it on recent runs."""

    name = "create_evaluator"
    route = "/evaluation/evaluators"
    command = "evals evaluators create"
    scopes = (Scope.EVALS_WRITE,)
    input = EvaluatorDefinition
    output = EvaluatorView

    def outline(self, actor: Actor, arguments: EvaluatorDefinition) -> Plan:
        version, last = next_version(actor, arguments)
        effects = [f"Creates {version}, which can never be edited. Nothing is scored yet."]
        if last:
            effects.append(f"Version {last.version} and its results stay as they are.")
        same_kind = last and (last.kind, last.model) == (version.kind, version.model)
        if last and same_kind and last.scorer.config == version.scorer.config:
            effects.append(f"The rule is the same as that of version {last.version}.")
        return Plan(
            before=EvaluatorView.of(last).definition() if last else None,
            proposed=EvaluatorView.of(version).definition(),
            effects=effects + (paid_effects(version) if version.is_paid else rule_cautions(version)),
        )

    def plan(self, actor: Actor, arguments: EvaluatorDefinition) -> Plan:
        outline, (version, _) = self.outline(actor, arguments), next_version(actor, arguments)
        return replace(outline, effects=outline.effects + ([] if version.is_paid else tool_cautions(version)))

    def illustrate(self, actor: Actor, arguments: EvaluatorDefinition) -> dict[str, Any]:
        version, last = next_version(actor, arguments)
        # This search is too slow to repeat under the lock. No token is given without passing it here.
        refuse_unseen_prohibitions(actor, version.scorer)
        # For such a caller this runs at the confirmation, only to raise the refusals above.
        if not actor.reads_traces:
            return {}
        if version.is_paid:
            return example_request(actor, version)
        return {"dry_run": dry_run(actor, version, last).model_dump(mode="json")}

    def apply(self, actor: Actor, arguments: EvaluatorDefinition) -> EvaluatorView:
        version, _ = next_version(actor, arguments)
        version.save()
        return EvaluatorView.of(version)

    def summarise(self, arguments: EvaluatorDefinition, receipt: EvaluatorView) -> str:
        return f"Created {receipt.evaluator_id} version {receipt.version}."


class StarterOptions(Arguments):
    backfill: bool = Field(True, description="Also score the runs that are already stored.")


class StartersAdded(BaseModel):
    evaluators: list[EvaluatorRef]
    backfill_ids: list[UUID]


def missing_starters(project: Project) -> list[Starter]:
    """The starters that the project lacks, or still has unedited in an outdated form."""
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


def next_version(
    actor: Actor, wanted: EvaluatorDefinition
) -> tuple[EvaluatorVersion, EvaluatorVersion | None]:
    """The version that this definition would become, not yet saved, and the version before it."""
    try:
        build_scorer(wanted.kind, wanted.config_json)
    except InvalidConfig as error:
        raise Refusal(
            "invalid_config", f"config_json: {error.message}", field=f"config_json.{error.place}"
        ) from None
    last = versions_of(actor.project, wanted.evaluator_id).first()
    version = EvaluatorVersion(
        project=actor.project,
        evaluator_id=wanted.evaluator_id,
        version=last.version + 1 if last else 1,
        display_name=wanted.display_name or (last.display_name if last else wanted.evaluator_id),
        metric_name=wanted.metric_name or (last.metric_name if last else wanted.evaluator_id),
        description=wanted.description,
        kind=wanted.kind,
        config_json=wanted.config_json,
        subject_kind=wanted.subject_kind or (last.subject_kind if last else SubjectKind.RUN),
        created_by=actor.label,
    )
    if version.is_paid:
        version.model = version.judge.model or (settings.GATEWAY.default_model if settings.GATEWAY else None)
        if not version.model:
            cause = "The server has no default (REPLAYPROOF_JUDGE_MODEL), so name a model."
            raise Refusal("invalid_config", f"config_json: model: {cause}", field="config_json.model")
    return version, last


def tool_cautions(version: EvaluatorVersion) -> list[str]:
    """Warnings of tools that the rule expects and no recent run called. They reveal what traces hold."""
    named = version.scorer.expected_tools()
    known = recent_tools(version.project) if named else []
    return [
        f"No recent run called a tool named {name}.{did_you_mean(name, known)}"
        for name in dict.fromkeys(named)
        if known and name not in known
    ]


def rule_cautions(version: EvaluatorVersion) -> list[str]:
    """Warnings that a valid rule may not do what its author meant."""
    scorer, cautions = version.scorer, []
    unmarked = scorer.can_mark_unseen and not all(each.call.unseen for each in scorer.prohibitions())
    if unmarked and not has_runs(version.project):
        cautions.append(
            "The project has no runs yet, so nothing shows that the prohibited calls are spelt as the agent "
            "spells them. Preview this rule again once it has some."
        )
    if version.subject_kind == SubjectKind.RUN and any(call.by_turn for call in scorer.named_calls()):
        cautions.append(
            "A single run is always turn 1, so a call's turn matters only when conversations are scored."
        )
    if expects := version.scorer.expects:
        cautions.append(f"It compares with a case's {in_words(expects)}, so it scores only in experiments.")
    return cautions
