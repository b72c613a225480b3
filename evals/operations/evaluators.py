from dataclasses import replace
from typing import Any

from django.conf import settings

from evals.cautions import rule_cautions, tool_cautions
from evals.dry_run import dry_run
from evals.models import EvaluatorVersion
from evals.paid.previews import example_request, paid_effects
from evals.schemas.evaluators import EvaluatorDefinition, EvaluatorView
from evals.scoring.errors import InvalidConfig
from evals.scoring.kinds import SubjectKind
from evals.scoring.scorer import build_rule
from evals.scoring.trajectory.config import prohibitions_in
from evals.versions import versions_of
from evals.vocabulary import refuse_misspelt_tools, refuse_unseen
from portal.core.actors import Actor
from portal.core.registry.operation import Plan, Write, register
from portal.core.scopes import Scope
from replayproof.common.refusals import Refusal


def next_version(
    actor: Actor, wanted: EvaluatorDefinition
) -> tuple[EvaluatorVersion, EvaluatorVersion | None]:
    """The version that this definition would become, unsaved, and the one before it."""
    try:
        build_rule(wanted.kind, wanted.config_json)
    except InvalidConfig as error:
        raise Refusal("invalid_config", f"config_json: {error.message}") from None
    last = versions_of(actor.project, wanted.evaluator_id).first()
    version = EvaluatorVersion(
        project=actor.project,
        evaluator_id=wanted.evaluator_id,
        version=last.version + 1 if last else 1,
        display_name=wanted.display_name or (last.display_name if last else wanted.evaluator_id),
        metric_name=wanted.metric_name or (last.metric_name if last else wanted.evaluator_id),
        description=wanted.description,
        kind=wanted.kind.value,
        config_json=wanted.config_json,
        subject_kind=wanted.subject_kind or (last.subject_kind if last else SubjectKind.RUN),
        created_by=actor.label,
    )
    if version.is_paid:
        version.model = version.judge.model or (settings.GATEWAY.default_model if settings.GATEWAY else None)
        if not version.model:
            cause = 'The server has no default (REPLAYPROOF_JUDGE_MODEL), so name one, as "model": "NAME".'
            raise Refusal("invalid_config", f"config_json: model: {cause}")
    return version, last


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
        if last and (last.kind, last.model, last.rule.config) == (
            version.kind,
            version.model,
            version.rule.config,
        ):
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
        # No token is given without a preview, and the search is too slow to repeat under the lock.
        refuse_unseen(actor, prohibitions_in(arguments.kind, arguments.config_json))
        refuse_misspelt_tools(actor.project, version.rule.config)
        # Such a caller's confirmation comes here for the refusals alone.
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
