"""Writes that set the budget, prices and the content policy, and that settle calls of unknown cost."""

from collections import Counter
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from django.conf import settings

from evals.budgets.judge_requests import describe_evidence, example_request, policy_of
from evals.budgets.ledger import attempts_of_unknown_cost, set_cost
from evals.budgets.limits import month_totals, this_period
from evals.budgets.queries import UNRESOLVED, budget_view
from evals.budgets.schemas import (
    NO_USAGE,
    BudgetView,
    NewBudget,
    NewPolicy,
    NewPrice,
    PolicyView,
    PriceView,
    Settled,
    Settlement,
)
from evals.evaluators.queries import newest_versions, paid_versions
from evals.models import Budget, ContentPolicy, ModelPrice, PaidAttempt
from evals.scoring.judge_evidence import EvidenceClass
from portal.core.actors import Actor
from portal.core.limits import today
from portal.core.pages.template_tags import usd
from portal.core.registry.operation import Plan, Write, register
from portal.core.scopes import Scope
from replayproof.common.refusals import Refusal, did_you_mean, not_found
from replayproof.common.text import counted


@register
class SetBudget(Write[NewBudget, BudgetView]):
    """Set how many paid evaluations the project may make a day, and what it may spend a month."""

    name = "set_evaluation_budget"
    method = "PUT"
    route = "/evaluation/budget"
    command = "evals budget set"
    scopes = (Scope.LIMITS_WRITE,)
    limited = False

    def plan(self, actor: Actor, arguments: NewBudget) -> Plan:
        before, wanted = _stored_and_wanted_budget(actor, arguments)
        effects = [f"The limit is {counted(wanted.daily_count_limit, 'paid evaluation')} in a UTC day."]
        if wanted.spend_limit_usd is None:
            effects.append("There is no money limit, and models need no price.")
        elif wanted.spend_limit_usd == 0:
            effects.append("The money limit is zero, so no paid call is sent.")
        else:
            effects += [
                f"At most {usd(wanted.spend_limit_usd)} is charged or held in a calendar month.",
                *_money_limit_cautions(actor),
            ]
        return Plan(
            before=before.model_dump() if before else None, proposed=wanted.model_dump(), effects=effects
        )

    def apply(self, actor: Actor, arguments: NewBudget) -> BudgetView:
        _, wanted = _stored_and_wanted_budget(actor, arguments)
        Budget.across_projects.update_or_create(project=actor.project, defaults=dict(wanted))
        return budget_view(actor.project)

    def summarise(self, arguments: NewBudget, receipt: BudgetView) -> str:
        money = (
            "no money limit" if receipt.spend_limit_usd is None else f"{usd(receipt.spend_limit_usd)} a month"
        )
        calls = counted(arguments.daily_count_limit, "paid evaluation")
        return f"Set the budget to {calls} a day and {money}."


def _stored_and_wanted_budget(actor: Actor, arguments: NewBudget) -> tuple[NewBudget | None, NewBudget]:
    stored = Budget.of(actor.project).values("daily_count_limit", "spend_limit_usd").first()
    given = {name: getattr(arguments, name) for name in arguments.model_fields_set}
    wanted = NewBudget.model_validate({**(stored or {}), **given})
    return NewBudget.model_validate(stored) if stored else None, wanted


def _money_limit_cautions(actor: Actor) -> list[str]:
    priced = set(ModelPrice.of(actor.project).values_list("model", flat=True))
    gaps = [
        f"{model} has no price, so its calls are refused until it gets one."
        for model in sorted({version.model or "" for version in paid_versions(actor.project)} - priced)
    ]
    if unbounded := month_totals(actor.project, today()).unbounded:
        gaps.append(
            f"The limit does not count {counted(unbounded, 'earlier call')} of this month with no known cost."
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

    def plan(self, actor: Actor, arguments: NewPrice) -> Plan:
        stored = ModelPrice.of(actor.project).filter(model=arguments.model).first()
        wanted = ModelPrice(**dict(arguments))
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


@register
class SetContentPolicy(Write[NewPolicy, PolicyView]):
    """Choose the classes of evidence that may go to a judge, and what is removed from them first."""

    name = "set_content_policy"
    method = "PUT"
    route = "/evaluation/content-policy"
    command = "evals policy set"
    scopes = (Scope.LIMITS_WRITE,)
    limited = False

    def plan(self, actor: Actor, arguments: NewPolicy) -> Plan:
        wanted = _next_policy(actor, arguments)
        where = (
            f"the judge at {settings.GATEWAY.host}"
            if settings.GATEWAY
            else "a judge, once the server has one"
        )
        allowed = ", ".join(wanted.allow).replace("_", " ")
        effects = [f"These may go to {where}: {allowed}." if allowed else "Nothing may go to a judge."]
        effects += [
            f"{version.quoted} is refused, since it reads {describe_evidence(denied, 'and')}."
            for version in paid_versions(actor.project) & newest_versions(actor.project)
            if (denied := [each for each in version.judge.evidence if each not in wanted.allow])
        ]
        before, proposed = (PolicyView.of(each).judge_transfer for each in (policy_of(actor.project), wanted))
        return Plan(
            before=before.model_dump(mode="json"), proposed=proposed.model_dump(mode="json"), effects=effects
        )

    def illustrate(self, actor: Actor, arguments: NewPolicy) -> dict[str, Any]:
        wanted = _next_policy(actor, arguments)
        examples = (example_request(actor, version, wanted) for version in paid_versions(actor.project)[:5])
        return next(filter(None, examples), {})

    def apply(self, actor: Actor, arguments: NewPolicy) -> PolicyView:
        policy = _next_policy(actor, arguments)
        policy.save()
        return PolicyView.of(policy)

    def summarise(self, arguments: NewPolicy, receipt: PolicyView) -> str:
        return f"Set what may go to a judge: {', '.join(receipt.judge_transfer.allow) or 'nothing'}."


def _next_policy(actor: Actor, arguments: NewPolicy) -> ContentPolicy:
    policy, wanted = policy_of(actor.project), arguments.judge_transfer
    policy.allow = [each.value for each in EvidenceClass if each in wanted.allow]
    if "redact" in wanted.model_fields_set:
        policy.redact = wanted.redact
    policy.revision += 1
    return policy


# The most calls that one settlement takes, since the project stays locked meanwhile.
MOST_AT_ONCE = 1000


@register
class SettleAttempts(Write[Settlement, Settled]):
    """Say what calls of unknown cost really cost, which frees the money that they hold."""

    name = "settle_paid_attempts"
    route = "/evaluation/attempts/settle"
    command = "evals budget settle"
    scopes = (Scope.LIMITS_WRITE,)
    limited = False

    def plan(self, actor: Actor, arguments: Settlement) -> Plan:
        attempts, more = _attempts_to_settle(actor, arguments)
        causes = Counter(each.code or NO_USAGE for each in attempts)
        held, charged = _held_usd(attempts), arguments.cost_usd * len(attempts)
        effects = [
            f"Settles {counted(len(attempts), 'call')} at {usd(arguments.cost_usd)} each, "
            f"{usd(charged)} in all: "
            f"{', '.join(f'{count:,} with {code}' for code, count in sorted(causes.items()))}.",
            f"They hold {usd(held)} in all. In its place, {usd(charged)} is charged to the days on "
            "which they were made. They still count as paid evaluations of those days.",
            *_settlement_warnings(actor, attempts, arguments.cost_usd),
            "This cannot be undone, so check the provider's bill first.",
        ]
        if more:
            effects.append(f"These are the oldest {MOST_AT_ONCE:,}. Settle again for the rest.")
        # The token is bound to these, so that a call that ends after the preview is not settled unseen.
        calls = {"calls": len(attempts), "newest_attempt_id": str(attempts[-1].attempt_id)}
        return Plan(
            before=calls | {"held_usd": usd(held)},
            proposed=calls
            | {"held_usd": usd(Decimal(0))}
            | arguments.model_dump(mode="json", exclude_none=True),
            effects=effects,
        )

    def apply(self, actor: Actor, arguments: Settlement) -> Settled:
        attempts, _ = _attempts_to_settle(actor, arguments)
        for attempt in attempts:
            set_cost(attempt, arguments.cost_usd)
        return Settled(
            settled=len(attempts),
            released_usd=_held_usd(attempts),
            charged_usd=arguments.cost_usd * len(attempts),
            spend=budget_view(actor.project).spend,
        )

    def summarise(self, arguments: Settlement, receipt: Settled) -> str:
        return (
            f"Settled {counted(receipt.settled, 'call')} that held {usd(receipt.released_usd)} "
            f"at {usd(receipt.charged_usd)} in all."
        )


def _settlement_warnings(actor: Actor, attempts: list[PaidAttempt], cost: Decimal) -> Iterator[str]:
    if over := [each.reserved_usd for each in attempts if each.reserved_usd and cost > each.reserved_usd]:
        yield (
            f"Warning: {usd(cost)} is more than was held for {len(over):,} of these calls, which by the "
            f"model's price cost at most {usd(max(over))} each."
        )
        if len(attempts) > 1:
            yield (
                f"The amount is each call's cost, not the total. If {usd(cost)} is the bill for all "
                f"{len(attempts):,}, give {round(cost / len(attempts), 6).normalize():f} instead."
            )
    month = this_period()
    current = [each for each in attempts if each.admitted_at.date() >= month]
    left, added = budget_view(actor.project).spend.left_usd, cost * len(current) - _held_usd(current)
    if left is not None and added > left:
        yield (
            f"Warning: this passes the month's money limit, of which {usd(left)} is left. Paid calls are "
            "then refused until the limit is raised or the month ends."
        )


def _attempts_to_settle(actor: Actor, wanted: Settlement) -> tuple[list[PaidAttempt], bool]:
    """The chosen attempts, oldest first, and whether there are more than one settlement takes."""
    found = attempts_of_unknown_cost(actor.project)
    if wanted.attempt_ids:
        ids = set(wanted.attempt_ids)
        if PaidAttempt.of(actor.project).filter(attempt_id__in=ids).count() < len(ids):
            raise not_found("call with one of these ids", "List the calls to find it.")
        found = found.filter(attempt_id__in=ids)
        if found.count() < len(ids):
            message = (
                "One of these calls is under way, was never sent, or has its cost already. Leave it out."
            )
            raise Refusal("nothing_to_settle", message, 409)
    else:
        found = found.filter(UNRESOLVED)
    if wanted.code:
        found = found.filter(code=None if wanted.code == NO_USAGE else wanted.code)
    attempts = list(found.order_by("pk")[: MOST_AT_ONCE + 1])
    if not attempts:
        message = "No such call has ended with an unknown cost. List the unresolved calls."
        raise Refusal("nothing_to_settle", message, 409)
    return attempts[:MOST_AT_ONCE], len(attempts) > MOST_AT_ONCE


def _held_usd(attempts: list[PaidAttempt]) -> Decimal:
    return sum((each.reserved_usd or Decimal(0) for each in attempts), Decimal(0))
