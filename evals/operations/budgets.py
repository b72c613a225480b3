from evals.models import Budget, ModelPrice
from evals.paid.spending import month_totals
from evals.queries.budgets import budget_view
from evals.schemas.spending import BudgetView, NewBudget, NewPrice, PriceView
from evals.versions import paid_versions
from portal.core.actors import Actor
from portal.core.limits import today
from portal.core.pages.wording import usd
from portal.core.registry.operation import Plan, Write, register
from portal.core.scopes import Scope
from replayproof.common.refusals import did_you_mean


@register
class SetBudget(Write[NewBudget, BudgetView]):
    """Set how many paid evaluations the project may make a day, and what it may spend a month."""

    name = "set_evaluation_budget"
    method = "PUT"
    route = "/evaluation/budget"
    command = "evals budget set"
    scopes = (Scope.LIMITS_WRITE,)
    limited = False
    input = NewBudget
    output = BudgetView

    def plan(self, actor: Actor, arguments: NewBudget) -> Plan:
        before, wanted = _budgets(actor, arguments)
        effects = [f"At most {wanted.daily_count_limit:,} paid evaluations are admitted in a UTC day."]
        if wanted.spend_limit_usd is None:
            effects.append("There is no money limit, and models need no price.")
        elif wanted.spend_limit_usd == 0:
            effects.append("The money limit is zero, so no paid call is sent.")
        else:
            effects += [
                f"At most {usd(wanted.spend_limit_usd)} is charged or held in a calendar month.",
                *_gaps(actor),
            ]
        return Plan(
            before=before.model_dump() if before else None, proposed=wanted.model_dump(), effects=effects
        )

    def apply(self, actor: Actor, arguments: NewBudget) -> BudgetView:
        _, wanted = _budgets(actor, arguments)
        Budget.across_projects.update_or_create(project=actor.project, defaults=dict(wanted))
        return budget_view(actor.project)

    def summarise(self, arguments: NewBudget, receipt: BudgetView) -> str:
        money = (
            "no money limit" if receipt.spend_limit_usd is None else f"{usd(receipt.spend_limit_usd)} a month"
        )
        return f"Set the budget to {arguments.daily_count_limit:,} paid evaluations a day and {money}."


def _budgets(actor: Actor, arguments: NewBudget) -> tuple[NewBudget | None, NewBudget]:
    stored = Budget.of(actor.project).values("daily_count_limit", "spend_limit_usd").first()
    given = {name: getattr(arguments, name) for name in arguments.model_fields_set}
    return NewBudget.model_validate(stored) if stored else None, NewBudget.model_validate(
        {**(stored or {}), **given}
    )


def _gaps(actor: Actor) -> list[str]:
    priced = set(ModelPrice.of(actor.project).values_list("model", flat=True))
    gaps = [
        f"{model} has no price, so its calls are refused until it gets one."
        for model in sorted({version.model or "" for version in paid_versions(actor.project)} - priced)
    ]
    if unbounded := month_totals(actor.project, today()).unbounded:
        gaps.append(
            f"{unbounded:,} earlier call(s) of this month have no known cost, and do not count towards it."
        )
    return gaps


@register
class SetModelPrice(Write[NewPrice, PriceView]):
    """Give a model a price and token bounds, so that a money limit can be guaranteed for it."""

    name = "set_model_price"
    method = "PUT"
    route = "/evaluation/model-prices"
    command = "evals prices set"
    scopes = (Scope.LIMITS_WRITE,)
    limited = False
    input = NewPrice
    output = PriceView

    def plan(self, actor: Actor, arguments: NewPrice) -> Plan:
        stored, wanted = (
            ModelPrice.of(actor.project).filter(model=arguments.model).first(),
            ModelPrice(**dict(arguments)),
        )
        effects = [
            f"Each call reserves {usd(wanted.max_charge_usd)}, and is settled to its real cost.",
            f"Evidence that makes a prompt longer than {wanted.max_input_tokens:,} bytes is refused or cut.",
        ]
        if stored and stored.breached_at:
            effects.append("The overcharge on this model no longer stops paid work.")
        if wanted.model not in (in_use := {version.model or "" for version in paid_versions(actor.project)}):
            effects.append(f"No evaluator is pinned to this model yet.{did_you_mean(wanted.model, in_use)}")
        before = PriceView.model_validate(stored).model_dump(mode="json") if stored else None
        return Plan(
            before=before, proposed=PriceView.model_validate(wanted).model_dump(mode="json"), effects=effects
        )

    def apply(self, actor: Actor, arguments: NewPrice) -> PriceView:
        price, _ = ModelPrice.across_projects.update_or_create(
            project=actor.project, model=arguments.model, defaults=dict(arguments) | {"breached_at": None}
        )
        return PriceView.model_validate(price)

    def summarise(self, arguments: NewPrice, receipt: PriceView) -> str:
        return f"Set the price of {receipt.model}: at most {usd(receipt.max_charge_usd)} a call."
