"""What a project has used of its budget, and of its monthly allowance of sampled jobs, free or paid."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, fields, replace
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, Self

from django.db import transaction
from django.db.models import F, QuerySet, Sum

from evals.budgets.schemas import AllowanceView
from evals.models import Allowance, AllowanceUse, Budget, EvaluatorVersion, ModelPrice, PaidDay
from portal.core.actors import operator_actor
from portal.core.audit.log import audit
from portal.core.limits import refuse_on_database_error, today
from portal.core.models import Project
from portal.core.pages.template_tags import usd
from replayproof.common.refusals import Refusal


@dataclass(frozen=True)
class Totals:
    """The columns of `PaidDay`, for one attempt or summed over several days."""

    charged: int = 0
    held: int = 0
    charged_usd: Decimal = Decimal(0)
    held_usd: Decimal = Decimal(0)
    costed: int = 0
    unbounded: int = 0
    agent_charged: int = 0
    agent_held: int = 0

    @property
    def of_evaluations(self) -> Self:
        """For the daily count, which leaves out a replayed agent's own calls."""
        return replace(self, charged=self.charged - self.agent_charged, held=self.held - self.agent_held)

    @classmethod
    def sums(cls) -> dict[str, Sum]:
        return {f"sum_{each.name}": Sum(each.name) for each in fields(cls)}

    @classmethod
    def from_sums(cls, row: dict[str, Any]) -> Self:
        return cls(**{each.name: amount for each in fields(cls) if (amount := row[f"sum_{each.name}"])})

    @classmethod
    def of(cls, days: QuerySet[PaidDay]) -> Self:
        return cls.from_sums(days.aggregate(**cls.sums()))


def accounting() -> AbstractContextManager[None]:
    """Turn a database error into a refusal, so that nothing is sent when spending cannot be checked."""
    return refuse_on_database_error("spend_accounting_unavailable", "What has been spent")


def day_totals(project: Project, day: date) -> Totals:
    return Totals.of(PaidDay.of(project).filter(day=day)).of_evaluations


def month_totals(project: Project, day: date) -> Totals:
    return Totals.of(PaidDay.of(project).filter(day__gte=day.replace(day=1)))


def price_of(version: EvaluatorVersion) -> ModelPrice | None:
    return price_of_model(version.project, version.model or "")


def price_of_model(project: Project, model: str) -> ModelPrice | None:
    with accounting():
        return ModelPrice.of(project).filter(model=model).first()


def check_budget(project: Project, price: ModelPrice | None, day: date | None = None) -> None:
    """Refuse unless one more call fits. The answer stays true only while the project is locked."""
    day = day or today()
    with accounting():
        budget = Budget.of(project).first()
        if budget is None:
            message = "There is no budget for paid evaluations, so nothing is sent. An admin can set one."
            raise Refusal("budget_not_configured", message, 409)
        if budget.spend_limit_usd is not None:
            check_money(project, budget.spend_limit_usd, price.max_charge_usd if price else None, day)
        used = day_totals(project, day)
    if budget.daily_count_limit == 0:
        message = "The daily count is zero, so nothing is sent. Raise the daily count."
        raise Refusal("paid_count_exhausted", message, 429)
    if used.charged + used.held >= budget.daily_count_limit:
        message = (
            f"Today's {budget.daily_count_limit:,} paid evaluations are used up, so nothing is sent. "
            "Raise the daily count, or wait until 00:00 UTC."
        )
        raise Refusal("paid_count_exhausted", message, 429)


def money_limit(project: Project) -> Decimal | None:
    with accounting():
        return Budget.of(project).values_list("spend_limit_usd", flat=True).first()


def check_money(project: Project, limit: Decimal, worst: Decimal | None, day: date) -> None:
    """`worst` is the most that the call can cost, if that is known."""
    if limit == 0:
        raise Refusal(
            "budget_exhausted", "The money limit is zero, so nothing is sent. Raise the money limit.", 402
        )
    if breached := ModelPrice.of(project).exclude(breached_at=None).first():
        message = (
            f"A call to {breached.model} cost more than its price and token bounds allow, so paid work is "
            "stopped. Check the provider's price, then set it again here."
        )
        raise Refusal("budget_contract_breach", message, 409)
    if worst is None:
        message = (
            "The money limit cannot be guaranteed for a model with no price, so nothing is sent. "
            "Give the model a price and token bounds, or remove the limit."
        )
        raise Refusal("spend_contract_unsupported", message, 409)
    used = month_totals(project, day)
    if (left := limit - used.charged_usd - used.held_usd) < worst:
        message = (
            f"A call can cost {usd(worst)}, but only {usd(max(left, Decimal(0)))} of this month's "
            "limit is left, so nothing is sent. Raise the money limit, or wait for the next month."
        )
        raise Refusal("budget_exhausted", message, 402)


def _allowance_accounting() -> AbstractContextManager[None]:
    return refuse_on_database_error("plan_limits_unavailable", "The monthly allowance")


def this_period() -> date:
    return today().replace(day=1)


def read_allowance(project: Project, period: date) -> AllowanceView:
    with _allowance_accounting():
        allowance = Allowance.of(project).first() or Allowance()
        use = AllowanceUse.of(project).filter(period=period).first() or AllowanceUse()
    limit = allowance.monthly_limit
    return AllowanceView(
        period=f"{period:%Y-%m}",
        used=use.used,
        limit=limit,
        left=None if limit is None else max(0, limit - use.used),
        plan_revision=allowance.revision,
        resets_at=datetime.combine((period + timedelta(days=31)).replace(day=1), time.min, UTC),
    )


def allowance_if_readable(project: Project) -> AllowanceView | None:
    try:
        return read_allowance(project, this_period())
    except Refusal:
        return None


def charge_allowance(project: Project, period: date, units: int) -> None:
    with _allowance_accounting():
        use, _ = AllowanceUse.across_projects.get_or_create(project=project, period=period)
        AllowanceUse.of(project).filter(pk=use.pk).update(used=F("used") + units)


@transaction.atomic
def set_allowance(project: Project, monthly_limit: int | None) -> AllowanceView:
    """Only the server's operator can do this, so it is a command and not an operation."""
    project.lock()
    allowance = Allowance.of(project).first() or Allowance(project=project)
    before, after = {"monthly_limit": allowance.monthly_limit}, {"monthly_limit": monthly_limit}
    allowance.monthly_limit = monthly_limit
    allowance.revision += 1
    allowance.save()
    summary = "Set the monthly allowance of sampled jobs."
    audit(operator_actor(project), "set_allowance", summary, before=before, after=after)
    return read_allowance(project, this_period())
