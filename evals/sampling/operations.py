"""Writes that create, replace and delete sampling rules."""

from datetime import timedelta
from typing import Any

from django.conf import settings
from django.utils import timezone

from evals.budgets.judge_requests import describe_cost, example_request, may_see_counts, paid_effects
from evals.evaluators.queries import find_version
from evals.models import Job, SamplingRule
from evals.results.subjects import NOUNS, counted_subjects, kind_cautions
from evals.sampling.queries import forecast, rule_views, rules_of
from evals.sampling.sampler import already_scored, eligible_runs, picked_refs
from evals.sampling.schemas import RuleDefinition, RuleRef, RuleView
from portal.core.actors import Actor, active_origins
from portal.core.bulk import in_batches
from portal.core.registry.operation import Plan, Write, register
from portal.core.scopes import Scope
from replayproof.common.refusals import not_found

# When one of these columns changes, the rule goes through its runs again.
_SELECTING = ("evaluator_id", "subject_kind", "sampling_rate", "filter", "lookback_hours")
# When one of these changes, the rule's jobs are from then on charged to whoever changed it.
_COSTING = (*_SELECTING, "per_tick_limit")

_STOPPED = "It picks nothing, and its jobs are cancelled. A call under way still ends, and results stay."


@register
class UpsertSamplingRule(Write[RuleDefinition, RuleView]):
    """Create or replace a rule that scores a share of production runs automatically."""

    name = "upsert_eval_sampling_rule"
    method = "PUT"
    route = "/evaluation/sampling-rules"
    command = "evals rules set"
    scopes = (Scope.EVALS_WRITE,)

    def is_limited(self, arguments: RuleDefinition) -> bool:
        return bool(arguments.enabled and arguments.sampling_rate and arguments.per_tick_limit)

    def plan(self, actor: Actor, arguments: RuleDefinition) -> Plan:
        rule, old = _next_rule(actor, arguments)
        effects = _effects(rule, restarts=_restarts(rule, old))
        if old and old.active and rule.active and _restarts(rule, old):
            effects.append("Its unfinished jobs are cancelled, unless it picks them again.")
        return Plan(before=_definition(old) if old else None, proposed=_definition(rule), effects=effects)

    def illustrate(self, actor: Actor, arguments: RuleDefinition) -> dict[str, Any]:
        rule, old = _next_rule(actor, arguments)
        if not rule.active or not may_see_counts(actor, rule.subject_kind, arguments.filter):
            return {}
        version, kind = rule.evaluator, rule.subject_kind
        picked = picked_refs(rule, eligible_runs(rule).filter(grew_at__gte=rule.since))
        scored = {ref for refs in in_batches(picked) for ref in already_scored(rule, refs)}
        unscored = [ref for ref in reversed(picked) if ref not in scored]
        backlog, example = f"{counted_subjects(len(unscored), kind)} to score", {}
        if version.is_paid:
            backlog += f": {describe_cost(version, len(unscored))}"
            example = example_request(actor, version, among=(kind, unscored))
        return {
            "forecast": forecast(rule).model_dump(mode="json"),
            "picks_already_stored": backlog if _restarts(rule, old) else None,
            **example,
        }

    def apply(self, actor: Actor, arguments: RuleDefinition) -> RuleView:
        rule, old = _next_rule(actor, arguments)
        rule.save()
        if not rule.active or _restarts(rule, old):
            _cancel_jobs(rule)
        return rule_views(actor.project, [rule])[0]

    def summarise(self, arguments: RuleDefinition, receipt: RuleView) -> str:
        if not receipt.active:
            return f"Saved a sampling rule for {receipt.evaluator}. It is off."
        share = f"{receipt.sampling_rate * 100:g}% of {NOUNS[receipt.subject_kind]}s"
        return f"Set {receipt.evaluator} to score {share}."


@register
class DeleteSamplingRule(Write[RuleRef, RuleView]):
    """Delete a sampling rule. Its jobs that have not finished are cancelled, and its results stay."""

    name = "delete_eval_sampling_rule"
    method = "DELETE"
    route = "/evaluation/sampling-rules/{rule_id}"
    command = "evals rules delete"
    scopes = (Scope.EVALS_WRITE,)
    limited = False

    def plan(self, actor: Actor, arguments: RuleRef) -> Plan:
        before = _definition(find_rule(actor, arguments)) | {"deleted": False}
        return Plan(before=before, proposed=before | {"deleted": True}, effects=[_STOPPED])

    def apply(self, actor: Actor, arguments: RuleRef) -> RuleView:
        rule = find_rule(actor, arguments)
        rule.deleted_at = timezone.now()
        rule.save()
        _cancel_jobs(rule)
        return rule_views(actor.project, [rule])[0]

    def summarise(self, arguments: RuleRef, receipt: RuleView) -> str:
        return f"Deleted a sampling rule for {receipt.evaluator}."


def find_rule(actor: Actor, wanted: RuleRef) -> SamplingRule:
    if rule := rules_of(actor.project).filter(rule_id=wanted.rule_id).first():
        return rule
    raise not_found("sampling rule with this id", "List the rules to find it.")


def _next_rule(actor: Actor, wanted: RuleDefinition) -> tuple[SamplingRule, SamplingRule | None]:
    """The rule as it would become, not yet saved, and the rule as it is now."""
    version, now = find_version(actor.project, **wanted.evaluator.model_dump()), timezone.now()
    old = rules_of(actor.project).filter(rule_id=wanted.rule_id).first()
    rule = SamplingRule.of(actor.project).filter(rule_id=wanted.rule_id).first() or SamplingRule(
        project=actor.project
    )
    given = dict(wanted) | {
        "evaluator": version,
        "subject_kind": wanted.subject_kind or version.subject_kind,
        "filter": wanted.filter.model_dump(mode="json", exclude_none=True),
    }
    for name, value in (given | {"updated_at": now, "deleted_at": None}).items():
        setattr(rule, name, value)
    # Setting the rate or the limit to zero only turns the rule off, so it does not change who is charged.
    stopping = not (rule.sampling_rate and rule.per_tick_limit)
    if old is None or (not stopping and _differs(rule, old, _COSTING)):
        rule.origin = actor.account
        rule.origin_name = active_origins(actor.project).get(actor.account, actor.label)
    if _restarts(rule, old):
        rule.since = now - timedelta(hours=rule.lookback_hours)
        rule.seen_batch = 0
    return rule, old


def _differs(rule: SamplingRule, old: SamplingRule, columns: tuple[str, ...]) -> bool:
    return any(getattr(rule, column) != getattr(old, column) for column in columns)


def _restarts(rule: SamplingRule, old: SamplingRule | None) -> bool:
    return old is None or not old.active or _differs(rule, old, _SELECTING)


def _cancel_jobs(rule: SamplingRule) -> None:
    unfinished = Job.across_projects.filter(rule=rule, status__in=[*Job.PENDING, Job.Status.RUNNING])
    unfinished.update(
        status=Job.Status.CANCELLED,
        retry_reason="rule_stopped",
        next_attempt_at=None,
        finished_at=timezone.now(),
    )


def _definition(rule: SamplingRule) -> dict[str, Any]:
    given = {name: getattr(rule, name) for name in RuleDefinition.model_fields}
    return given | {
        "rule_id": str(rule.rule_id),
        "evaluator": rule.evaluator.ref,
        "budget_origin": rule.origin_name,
    }


def _effects(rule: SamplingRule, restarts: bool) -> list[str]:
    if not rule.active:
        return [_STOPPED]
    effects = [
        f"{rule.evaluator.quoted} scores {rule.sampling_rate * 100:g}% of the eligible "
        f"{NOUNS[rule.subject_kind]}s once they stop growing.",
        f"At most {rule.per_tick_limit:,} jobs start every {settings.SAMPLER_SLOT_SECONDS} seconds.",
        f"Each job counts as one operation of “{rule.origin_name}” and towards the monthly allowance.",
    ]
    if restarts:
        effects.append(
            f"It starts afresh, with the runs that arrived in the last {rule.lookback_hours:,} hours."
            if rule.lookback_hours
            else "It starts afresh, with the runs that arrive from now on."
        )
    return effects + paid_effects(rule.evaluator) + kind_cautions(rule.evaluator, rule.subject_kind)
