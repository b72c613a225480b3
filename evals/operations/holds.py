from collections import Counter
from collections.abc import Iterator
from decimal import Decimal

from evals.models import PaidAttempt
from evals.paid.ledger import of_unknown_cost, set_cost
from evals.queries.budgets import UNRESOLVED, budget_view
from evals.schemas.spending import NO_USAGE, Settled, Settlement
from portal.core.actors import Actor
from portal.core.limits import today
from portal.core.pages.wording import usd
from portal.core.registry.operation import Plan, Write, register
from portal.core.scopes import Scope
from replayproof.common.refusals import Refusal, not_found

# The project stays locked meanwhile.
MOST_AT_ONCE = 1000


@register
class SettleAttempts(Write[Settlement, Settled]):
    """Say what calls of unknown cost really cost, which frees the money that they hold."""

    name = "settle_paid_attempts"
    route = "/evaluation/attempts/settle"
    command = "evals budget settle"
    scopes = (Scope.LIMITS_WRITE,)
    limited = False
    input = Settlement
    output = Settled

    def plan(self, actor: Actor, arguments: Settlement) -> Plan:
        attempts, more = _chosen(actor, arguments)
        causes = Counter(each.code or NO_USAGE for each in attempts)
        held, charged = _held(attempts), arguments.cost_usd * len(attempts)
        effects = [
            f"{len(attempts):,} call(s) are settled at {usd(arguments.cost_usd)} each, "
            f"{usd(charged)} in all: "
            f"{', '.join(f'{count:,} with {code}' for code, count in sorted(causes.items()))}.",
            f"They hold {usd(held)} in all. In its place, {usd(charged)} is charged to the days that "
            "admitted them. They still count as paid evaluations of those days.",
            *_warnings(actor, attempts, arguments.cost_usd),
            "This cannot be undone, so check the provider's bill first.",
        ]
        if more:
            effects.append(f"These are the oldest {MOST_AT_ONCE:,}. Settle again for the rest.")
        # So that a call which ends meanwhile is not settled unseen.
        calls = {"calls": len(attempts), "newest_attempt_id": str(attempts[-1].attempt_id)}
        return Plan(
            before=calls | {"held_usd": usd(held)},
            proposed=calls
            | {"held_usd": usd(Decimal(0))}
            | arguments.model_dump(mode="json", exclude_none=True),
            effects=effects,
        )

    def apply(self, actor: Actor, arguments: Settlement) -> Settled:
        attempts, _ = _chosen(actor, arguments)
        for attempt in attempts:
            set_cost(attempt, arguments.cost_usd)
        return Settled(
            settled=len(attempts),
            released_usd=_held(attempts),
            charged_usd=arguments.cost_usd * len(attempts),
            spend=budget_view(actor.project).spend,
        )

    def summarise(self, arguments: Settlement, receipt: Settled) -> str:
        return (
            f"Settled {receipt.settled:,} call(s) that held {usd(receipt.released_usd)} "
            f"at {usd(receipt.charged_usd)} in all."
        )


def _warnings(actor: Actor, attempts: list[PaidAttempt], cost: Decimal) -> Iterator[str]:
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
    month = today().replace(day=1)
    current = [each for each in attempts if each.admitted_at.date() >= month]
    left, added = budget_view(actor.project).spend.left_usd, cost * len(current) - _held(current)
    if left is not None and added > left:
        yield (
            f"Warning: this passes the month's money limit, of which {usd(left)} is left. Paid calls are "
            "then refused until the limit is raised or the month ends."
        )


def _chosen(actor: Actor, wanted: Settlement) -> tuple[list[PaidAttempt], bool]:
    """Oldest first, and whether there are more."""
    found = of_unknown_cost(actor.project)
    if wanted.attempt_ids:
        ids = set(wanted.attempt_ids)
        if PaidAttempt.of(actor.project).filter(attempt_id__in=ids).count() < len(ids):
            raise not_found("call with one of these ids", "List the attempts to find it.")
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
        message = "No such call has ended with an unknown cost. List the unresolved attempts."
        raise Refusal("nothing_to_settle", message, 409)
    return attempts[:MOST_AT_ONCE], len(attempts) > MOST_AT_ONCE


def _held(attempts: list[PaidAttempt]) -> Decimal:
    return sum((each.reserved_usd or Decimal(0) for each in attempts), Decimal(0))
