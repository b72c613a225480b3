from collections.abc import Sequence
from functools import cache
from typing import Literal

from django.db.models import QuerySet
from pydantic import BaseModel

from evals.models import SamplingRule
from evals.sampling.admission import accounting_origin
from evals.schemas.sampling import Origin, RuleBudget, RuleView
from portal.core.actors import Actor
from portal.core.limits import writes_left
from portal.core.models import Project
from portal.core.origins import active_origins, kind_of
from portal.core.paging import Paged, Pagination, page_of
from portal.core.registry.operation import Read, register
from portal.core.scopes import Scope
from replayproof.common.refusals import Refusal


def rules_of(project: Project) -> QuerySet[SamplingRule]:
    return SamplingRule.of(project).filter(deleted_at=None).select_related("project", "evaluator__project")


def rule_views(project: Project, rules: Sequence[SamplingRule]) -> list[RuleView]:
    active = active_origins(project)

    @cache
    def budget(origin: str) -> RuleBudget:
        try:
            left = writes_left(project, origin)
        except Refusal:
            return RuleBudget(origin=origin, status="limits_unavailable", writes_left=None)
        status: Literal["available", "budget_exceeded"] = "available" if left else "budget_exceeded"
        return RuleBudget(origin=origin, status="unlimited" if left is None else status, writes_left=left)

    def view(rule: SamplingRule) -> RuleView:
        origin = Origin(
            kind=kind_of(rule.origin), origin=rule.origin, name=rule.origin_name, active=rule.origin in active
        )
        derived = {"evaluator": rule.evaluator.ref, "active": rule.active, "budget_origin": origin}
        return RuleView.model_validate(
            vars(rule) | derived | {"budget": budget(accounting_origin(rule, active)[0])}
        )

    return [view(rule) for rule in rules]


class Rules(BaseModel):
    rules: list[RuleView]
    pagination: Pagination


@register
class ListSamplingRules(Read[Paged, Rules]):
    """List the rules that score production runs automatically, and whom their work is charged to."""

    name = "list_eval_sampling_rules"
    route = "/evaluation/sampling-rules"
    command = "evals rules list"
    scopes = (Scope.EVALS_READ,)
    columns = (
        "rule_id",
        "evaluator.evaluator_id",
        "evaluator.version",
        "sampling_rate",
        "active",
        "budget_origin.name",
        "budget.status",
    )
    input = Paged
    output = Rules

    def read(self, actor: Actor, arguments: Paged) -> Rules:
        rows, pagination = page_of(rules_of(actor.project), actor, arguments)
        return Rules(rules=rule_views(actor.project, rows), pagination=pagination)
