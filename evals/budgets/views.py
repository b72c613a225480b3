"""The settings pages for budgets, judge calls and the content policy, and those that change them."""

from collections import defaultdict
from datetime import date, timedelta
from functools import partial
from typing import Any

from django.conf import settings
from django.db.models import Count, F, Sum
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from evals.budgets.forms import BudgetForm, OperationLimitForm, PolicyForm, PriceForm, SettlementForm
from evals.budgets.judge_requests import policy_of
from evals.budgets.ledger import attempts_of_unknown_cost
from evals.budgets.limits import Totals, this_period
from evals.budgets.operations import SetBudget, SetContentPolicy, SetModelPrice, SettleAttempts
from evals.budgets.queries import UNRESOLVED, AttemptQuery, GetBudget, ListAttempts, judge_pauses
from evals.budgets.schemas import NO_USAGE, AttemptView
from evals.evaluators.forms import EVIDENCE
from evals.evaluators.queries import newest_versions, paid_versions, version_titles
from evals.evaluators.schemas import EvaluatorRef
from evals.models import AllowanceUse, Budget, ModelPrice, PaidAttempt, PaidDay
from evals.results.subjects import proof_path
from evals.sampling.reasons import REASONS
from portal.core.actors import ORIGIN_KINDS, Actor, active_origins, origin_names
from portal.core.limits import SetOperationLimit, daily_limit, limits_of, today
from portal.core.models import OperationUse
from portal.core.pages.charts import Bar, bar_chart
from portal.core.pages.forms import WritePage
from portal.core.pages.routes import page_url, query_for
from portal.core.pages.template_tags import count, usd
from portal.core.registry.invoke import read
from replayproof.common.text import counted

DAYS_SHOWN = 30
HOLDS_SHOWN = 10


def budgets(request: HttpRequest, actor: Actor) -> HttpResponse:
    project = actor.project
    days = [today() - timedelta(days=ago) for ago in reversed(range(DAYS_SHOWN))]
    prices = list(ModelPrice.of(project).order_by("model"))
    models = {version.model for version in paid_versions(project)}
    budget = read(GetBudget(), actor, {})
    left, cheapest = budget.spend.left_usd, min((price.max_charge_usd for price in prices), default=0)
    context = {
        "budget": budget,
        "money_used": budget.spend.charged_usd + budget.spend.held_usd,
        "out_of_money": left is not None and (left == 0 or left < cheapest),
        "judge_host": settings.GATEWAY.host if settings.GATEWAY else None,
        "pauses": _pauses(actor),
        **_paid_charts(actor, days),
        "by_evaluator": _by_evaluator(actor),
        "holds": _call_rows(
            actor, read(ListAttempts(), actor, {"unresolved": True, "limit": HOLDS_SHOWN}).attempts
        ),
        "hold_count": PaidAttempt.of(project).filter(UNRESOLVED).count(),
        "prices": prices,
        "unpriced": sorted(filter(None, models - {price.model for price in prices})),
        "months": AllowanceUse.of(project).order_by("-period")[:12],
        **_operations(actor, days),
    }
    return render(request, "budgets/budgets.html", context)


def attempts(request: HttpRequest, actor: Actor) -> HttpResponse:
    listing = read(ListAttempts(), actor, query_for(AttemptQuery, request))
    context = {
        "rows": _call_rows(actor, listing.attempts),
        "pagination": listing.pagination,
        "pauses": _pauses(actor),
    }
    return render(request, "budgets/attempts.html", context)


def _title(titles: dict[str, str], evaluator: EvaluatorRef | None) -> str | None:
    return titles[evaluator.handle] if evaluator else None


def _pauses(actor: Actor) -> list[tuple[str | None, str]]:
    """The title of each paused judge, or None if all are paused, and the reason."""
    titles = version_titles(actor.project)
    return [(_title(titles, each.evaluator), each.message) for each in judge_pauses(actor.project)]


def _call_rows(actor: Actor, calls: list[AttemptView]) -> list[tuple[AttemptView, str | None, str]]:
    def link(call: AttemptView) -> str:
        if call.subject_kind is None:
            return page_url(actor, "replay", call.replay_id)
        return proof_path(actor.project, call.subject_kind, call.subject_ref)

    titles = version_titles(actor.project)
    return [(call, _title(titles, call.evaluator), link(call)) for call in calls]


def _paid_charts(actor: Actor, days: list[date]) -> dict[str, Any]:
    rows = PaidDay.of(actor.project).filter(day__gte=days[0]).values("day").annotate(**Totals.sums())
    totals = defaultdict(Totals, {row["day"]: Totals.from_sums(dict(row)) for row in rows})
    calls, money = [], []
    for day in days:
        used, label = totals[day].of_evaluations, f"{day:%-d %b}"
        url = page_url(actor, "attempts", **{"from": day, "to": day + timedelta(days=1)})
        whole, dollars = used.charged + used.held, used.charged_usd + used.held_usd
        calls.append(Bar(label, whole, used.held, (count(whole), count(used.held)), url))
        money.append(
            Bar(label, float(dollars), float(used.held_usd), (usd(dollars), usd(used.held_usd)), url)
        )
    return {"calls_chart": bar_chart(calls), "money_chart": bar_chart(money)}


def _by_evaluator(actor: Actor) -> list[tuple[Any, Totals]]:
    versions = {version.pk: version for version in paid_versions(actor.project)}
    month = PaidDay.of(actor.project).filter(day__gte=this_period())
    rows = month.values("evaluator").annotate(**Totals.sums()).order_by(F("evaluator").desc(nulls_last=True))
    return [(versions.get(row["evaluator"]), Totals.from_sums(dict(row))) for row in rows]


def _operations(actor: Actor, days: list[date]) -> dict[str, Any]:
    uses = OperationUse.of(actor.project)
    by_day = dict(uses.filter(day__gte=days[0]).values_list("day").annotate(total=Sum("writes")))
    used = dict(uses.filter(day=days[-1]).values_list("origin", "writes"))
    limits, names = limits_of(actor.project), origin_names(actor.project)
    rows = []
    for origin in sorted(limits.keys() | used.keys()):
        limit, writes = daily_limit(limits, origin), None if origin in ORIGIN_KINDS else used.get(origin, 0)
        left = None if limit is None or writes is None else max(0, limit - writes)
        rows.append((origin, names.get(origin, "A former member"), limit, writes, left))
    bars = [Bar(f"{day:%-d %b}", by_day.get(day, 0), cells=(count(by_day.get(day, 0)),)) for day in days]
    return {"origins": rows, "writes_chart": bar_chart(bars)}


def _budgets_page(request: HttpRequest, actor: Actor) -> "partial[WritePage[Any]]":
    return partial(WritePage, request=request, actor=actor, button="Save", back=page_url(actor, "budgets"))


def set_budget(request: HttpRequest, actor: Actor) -> HttpResponse:
    stored = Budget.of(actor.project).values(*BudgetForm.base_fields).first()
    form = BudgetForm(request.POST or None, initial=stored)
    return _budgets_page(request, actor)(operation=SetBudget(), title="The budget").with_form(form)


def set_price(request: HttpRequest, actor: Actor) -> HttpResponse:
    model = request.GET.get("model", "")
    stored = {price.model: vars(price) for price in ModelPrice.of(actor.project)}
    form = PriceForm(request.POST or None, initial=stored.get(model, {"model": model}))
    return _budgets_page(request, actor)(operation=SetModelPrice(), title="A model's price").with_form(form)


def settle_attempts(request: HttpRequest, actor: Actor) -> HttpResponse:
    held = attempts_of_unknown_cost(actor.project).filter(UNRESOLVED)
    counts = held.values_list("code").annotate(calls=Count("pk")).order_by("code")
    causes = {code or NO_USAGE: f"{counted(calls, 'call')}: {_why_unsettled(code)}" for code, calls in counts}
    one = request.GET.get("attempt_id")
    title = "Settle one call" if one else "Settle held calls"
    page = _budgets_page(request, actor)(operation=SettleAttempts(), title=title, button="Settle")
    return page.with_form(SettlementForm(one, causes, request.POST or None))


def _why_unsettled(code: str | None) -> str:
    if code is None:
        return "The provider answered, but reported no usage."
    return REASONS[code].why if code in REASONS else f"{code.replace('_', ' ').capitalize()}."


def set_operation_limit(request: HttpRequest, actor: Actor) -> HttpResponse:
    origin = request.GET.get("origin", "")
    limits, names = limits_of(actor.project), origin_names(actor.project)
    origins = (
        ORIGIN_KINDS
        | active_origins(actor.project)
        | {each: names.get(each, "A former member") for each in limits}
    )
    initial = {"origin": origin, "daily_writes": limits.get(origin)}
    form = OperationLimitForm(origins, request.POST or None, initial=initial)
    page = _budgets_page(request, actor)(operation=SetOperationLimit(), title="An operation limit")
    return page.with_form(form)


def content_policy(request: HttpRequest, actor: Actor) -> HttpResponse:
    policy = policy_of(actor.project)
    judges = list(paid_versions(actor.project) & newest_versions(actor.project))
    context = {
        "policy": policy,
        "judge_host": settings.GATEWAY.host if settings.GATEWAY else None,
        "classes": [
            (label, name in policy.allow, [each for each in judges if name in each.judge.evidence])
            for name, label in EVIDENCE.items()
        ],
    }
    return render(request, "budgets/policy.html", context)


def set_content_policy(request: HttpRequest, actor: Actor) -> HttpResponse:
    policy = policy_of(actor.project)
    # The form has one pattern a line, so a line break within a pattern is written as an escape.
    initial = {
        "allow": policy.allow,
        "redact": "\n".join(each.replace("\n", r"\n") for each in policy.redact),
    }
    return WritePage(
        request=request,
        actor=actor,
        operation=SetContentPolicy(),
        title="Change the content policy",
        button="Save the policy",
        back=page_url(actor, "content_policy"),
        confirm_template="evaluators/confirm.html",
    ).with_form(PolicyForm(request.POST or None, initial=initial))
