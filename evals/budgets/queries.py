"""Reads of budgets, prices, paid calls, the content policy and the judge's status."""

from decimal import Decimal
from uuid import UUID

from django.conf import settings
from django.db.models import Q
from pydantic import BaseModel, Field

from evals.budgets.judge_requests import configured_gateway, policy_of
from evals.budgets.limits import (
    accounting,
    allowance_if_readable,
    check_budget,
    day_totals,
    month_totals,
    price_of_model,
)
from evals.budgets.pauses import current_pause
from evals.budgets.schemas import (
    AttemptView,
    BudgetView,
    CountUse,
    DayView,
    MoneyUse,
    PauseView,
    PolicyView,
    PriceView,
)
from evals.evaluators.queries import paid_versions
from evals.evaluators.schemas import EvaluatorId, EvaluatorRef, Version
from evals.models import Budget, ModelPrice, PaidAttempt, PaidDay
from portal.core.actors import Actor
from portal.core.limits import today
from portal.core.models import Project
from portal.core.pagination import Paged, Pagination, page_of
from portal.core.registry.arguments import Arguments, Window
from portal.core.registry.operation import Read, register
from portal.core.scopes import Scope
from portal.runs.filters import Text
from replayproof.common.refusals import Refusal

State = PaidAttempt.State
# Attempts that still hold one of the day's calls, or money.
UNRESOLVED = Q(state__in=[*PaidAttempt.LIVE, State.LOST], cost_usd=None) | Q(
    state__in=[State.ANSWERED, State.FAILED], cost_usd=None, reserved_usd__gt=0
)


def budget_view(project: Project) -> BudgetView:
    day = today()
    with accounting():
        budget = Budget.of(project).first()
        count, money = day_totals(project, day), month_totals(project, day)
        breached = list(ModelPrice.of(project).exclude(breached_at=None).values_list("model", flat=True))
    calls, dollars = (budget.daily_count_limit, budget.spend_limit_usd) if budget else (None, None)
    used = count.charged + count.held
    return BudgetView(
        configured=budget is not None,
        daily_count_limit=calls,
        spend_limit_usd=dollars,
        count=CountUse(
            day=day, used=used, charged=count.charged, held=count.held, left=max(0, (calls or 0) - used)
        ),
        spend=MoneyUse(
            month=f"{day:%Y-%m}",
            charged_usd=money.charged_usd,
            held_usd=money.held_usd,
            left_usd=None
            if dollars is None
            else max(Decimal(0), dollars - money.charged_usd - money.held_usd),
            unbounded_calls=money.unbounded,
        ),
        breached_models=breached,
        allowance=allowance_if_readable(project),
    )


@register
class GetBudget(Read[Arguments, BudgetView]):
    """Read the limits on paid evaluations and sampled jobs, and what is charged, held and left."""

    name = "get_evaluation_budget"
    route = "/evaluation/budget"
    command = "evals budget get"
    scopes = (Scope.EVALS_READ,)

    def read(self, actor: Actor, arguments: Arguments) -> BudgetView:
        return budget_view(actor.project)


class DayList(BaseModel):
    days: list[DayView]
    pagination: Pagination


@register
class ListSpending(Read[Paged, DayList]):
    """List what each day charged and holds for each evaluator version and for replays, newest first."""

    name = "list_evaluation_spending"
    route = "/evaluation/spending"
    command = "evals budget days"
    scopes = (Scope.EVALS_READ,)
    columns = (
        "day",
        "evaluator.evaluator_id",
        "evaluator.version",
        "charged",
        "held",
        "charged_usd",
        "held_usd",
        "unbounded",
    )

    def read(self, actor: Actor, arguments: Paged) -> DayList:
        rows, pagination = page_of(PaidDay.of(actor.project).select_related("evaluator"), actor, arguments)
        return DayList(days=[_day_view(row) for row in rows], pagination=pagination)


def _day_view(day: PaidDay) -> DayView:
    evaluator = day.evaluator and day.evaluator.ref
    charged_usd = None if day.charged and not day.costed else day.charged_usd
    return DayView.model_validate(vars(day) | {"evaluator": evaluator, "charged_usd": charged_usd})


class PriceList(BaseModel):
    prices: list[PriceView]
    pagination: Pagination


@register
class ListModelPrices(Read[Paged, PriceList]):
    """List the models that have a price and token bounds."""

    name = "list_model_prices"
    route = "/evaluation/model-prices"
    command = "evals prices list"
    scopes = (Scope.EVALS_READ,)
    columns = ("model", "input_usd_per_million", "output_usd_per_million", "max_charge_usd", "breached_at")

    def read(self, actor: Actor, arguments: Paged) -> PriceList:
        rows, pagination = page_of(ModelPrice.of(actor.project), actor, arguments)
        return PriceList(prices=[PriceView.model_validate(row) for row in rows], pagination=pagination)


class AttemptQuery(Paged, Window):
    """The window is on `admitted_at`, when the call's money was reserved."""

    evaluator_id: EvaluatorId | None = None
    version: Version | None = None
    subject_ref: Text | None = None
    replay_id: UUID | None = None
    replays: bool = Field(False, description="Only the calls of replays.")
    state: PaidAttempt.State | None = None
    unresolved: bool = Field(False, description="Only those that still hold a count or money.")


class AttemptList(BaseModel):
    attempts: list[AttemptView]
    pagination: Pagination


@register
class ListAttempts(Read[AttemptQuery, AttemptList]):
    """List the calls to judges, newest first, each with its cost or the reason that it gave no verdict."""

    name = "list_paid_attempts"
    route = "/evaluation/attempts"
    command = "evals attempts"
    scopes = (Scope.EVALS_READ,)
    columns = (
        "attempt_id",
        "admitted_at",
        "subject_ref",
        "evaluator.evaluator_id",
        "state",
        "cost_usd",
        "code",
    )

    def read(self, actor: Actor, arguments: AttemptQuery) -> AttemptList:
        wanted = {
            "evaluator__evaluator_id": arguments.evaluator_id,
            "evaluator__version": arguments.version,
            "subject_ref": arguments.subject_ref,
            "replay_id": arguments.replay_id,
            "evaluator__isnull": arguments.replays,
            "state": arguments.state,
        }
        found = PaidAttempt.of(actor.project).filter(
            UNRESOLVED if arguments.unresolved else Q(),
            **{column: value for column, value in wanted.items() if value},
            **arguments.lookups("admitted_at"),
        )
        rows, pagination = page_of(found.select_related("evaluator"), actor, arguments)
        return AttemptList(attempts=[AttemptView.of(row) for row in rows], pagination=pagination)


@register
class GetContentPolicy(Read[Arguments, PolicyView]):
    """Read what may go to a judge. By default nothing may."""

    name = "get_content_policy"
    route = "/evaluation/content-policy"
    command = "evals policy get"
    scopes = (Scope.EVALS_READ,)

    def read(self, actor: Actor, arguments: Arguments) -> PolicyView:
        return PolicyView.of(policy_of(actor.project))


class Obstacle(BaseModel):
    code: str
    message: str


class JudgePause(PauseView):
    evaluator: EvaluatorRef | None = Field(description="Null when every judge of the project is paused.")


class JudgeStatus(BaseModel):
    host: str | None = Field(description="Where the server sends judges' calls. Null if it has no provider.")
    default_model: str | None = Field(description="The model of a new judge that names none.")
    obstacles: list[Obstacle] = Field(description="Why this project could make no call now.")
    pauses: list[JudgePause] = Field(description="The judges that background work does not call now.")


@register
class GetJudgeStatus(Read[Arguments, JudgeStatus]):
    """Read which model the server asks, and whether the policy and the budget allow a call."""

    name = "get_judge_status"
    route = "/evaluation/judge"
    command = "evals judge"
    scopes = (Scope.EVALS_READ,)

    def read(self, actor: Actor, arguments: Arguments) -> JudgeStatus:
        gateway = settings.GATEWAY
        host, model = (gateway.host, gateway.default_model) if gateway else (None, None)
        obstacles, pauses = _obstacles(actor.project, model), judge_pauses(actor.project)
        return JudgeStatus(host=host, default_model=model, obstacles=obstacles, pauses=pauses)


def judge_pauses(project: Project) -> list[JudgePause]:
    found = []
    for each in paid_versions(project).select_related("project"):
        if pause := current_pause(each):
            evaluator = None if pause.is_project_wide else EvaluatorRef(**each.ref)
            found.append(
                JudgePause(evaluator=evaluator, code=pause.code, until=pause.until, message=pause.message)
            )
            if pause.is_project_wide:
                break
    return found


def _obstacles(project: Project, model: str | None) -> list[Obstacle]:
    found = []
    try:
        configured_gateway()
    except Refusal as refusal:
        found.append(Obstacle(code=refusal.code, message=refusal.message))
    if not policy_of(project).allow:
        message = "The content policy lets nothing go to a judge. An admin can change that under Settings."
        found.append(Obstacle(code="content_policy_denied", message=message))
    try:
        check_budget(project, price_of_model(project, model) if model else None)
    except Refusal as refusal:
        # If the server has no default model, each judge names its own, which may well have a price.
        if model or refusal.code != "spend_contract_unsupported":
            found.append(Obstacle(code=refusal.code, message=refusal.message))
    return found
