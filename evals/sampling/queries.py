"""Reads of sampling rules and their jobs, and the forecast of what a rule will cost."""

from collections.abc import Sequence
from datetime import timedelta
from decimal import Decimal
from functools import cache
from typing import Literal, Self
from uuid import UUID

from django.conf import settings
from django.db.models import Count, Min, QuerySet, Sum
from django.utils import timezone
from pydantic import BaseModel, Field, model_validator

from evals.budgets.limits import allowance_if_readable, price_of
from evals.budgets.pauses import PAUSED, Pause, current_pause
from evals.budgets.schemas import AllowanceView
from evals.evaluators.schemas import EvaluatorId, Version
from evals.models import Job, PaidAttempt, SamplingRule
from evals.results.subjects import ref_column
from evals.sampling.reasons import reason_for
from evals.sampling.sampler import accounting_origin, eligible_runs
from evals.sampling.schemas import Forecast, JobView, Origin, PlanAdmission, RuleBudget, RuleView
from portal.core.actors import Actor, active_origins, origin_kind
from portal.core.limits import writes_left
from portal.core.models import Project
from portal.core.pagination import Paged, Pagination, page_of
from portal.core.registry.arguments import Time, Window
from portal.core.registry.operation import Read, register
from portal.core.scopes import Scope
from portal.runs.models import StoredRun
from replayproof.common.refusals import Refusal

DAY, WEEK = timedelta(days=1), timedelta(days=7)
LONGEST_WINDOW = timedelta(days=35)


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
            kind=origin_kind(rule.origin),
            origin=rule.origin,
            name=rule.origin_name,
            active=rule.origin in active,
        )
        derived = {"evaluator": rule.evaluator.ref, "active": rule.active, "budget_origin": origin}
        return RuleView.model_validate(
            vars(rule) | derived | {"budget": budget(accounting_origin(rule, active)[0])}
        )

    return [view(rule) for rule in rules]


class SamplingRuleList(BaseModel):
    rules: list[RuleView]
    pagination: Pagination


@register
class ListSamplingRules(Read[Paged, SamplingRuleList]):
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

    def read(self, actor: Actor, arguments: Paged) -> SamplingRuleList:
        rows, pagination = page_of(rules_of(actor.project), actor, arguments)
        return SamplingRuleList(rules=rule_views(actor.project, rows), pagination=pagination)


def forecast(rule: SamplingRule) -> Forecast:
    now = timezone.now()
    # Rules pick runs by when they arrived, not by when they happened.
    window = {"grew_at__range": (now - WEEK, now)}
    first = StoredRun.of(rule.project).filter(**window).aggregate(first=Min("grew_at"))["first"]
    if first is None:
        return Forecast(eligible_a_day=None, jobs_a_day=None, usd_a_day=None, most_usd_a_day=None)
    subjects = eligible_runs(rule).filter(**window).values(ref_column(rule.subject_kind)).distinct().count()
    eligible = subjects / (max(now - first, DAY) / DAY)
    jobs = min(
        eligible * rule.sampling_rate,
        rule.per_tick_limit * DAY.total_seconds() / settings.SAMPLER_SLOT_SECONDS,
    )
    usual, most = _cost_a_job(rule)
    return Forecast(
        eligible_a_day=round(eligible, 1),
        jobs_a_day=round(jobs, 1),
        usd_a_day=None if usual is None else round(usual * Decimal(jobs), 6),
        most_usd_a_day=None if most is None else round(most * Decimal(jobs), 6),
    )


def _cost_a_job(rule: SamplingRule) -> tuple[Decimal | None, Decimal | None]:
    if not rule.evaluator.is_paid:
        return Decimal(0), Decimal(0)
    # A call that the provider rejected, or that an admin settled, says nothing about what a verdict costs.
    measured = PaidAttempt.of(rule.project).filter(
        evaluator=rule.evaluator, cost_source__in=("provider", "price")
    )
    past, price = measured.aggregate(usd=Sum("cost_usd"), calls=Count("pk")), price_of(rule.evaluator)
    return past["usd"] / past["calls"] if past["calls"] else None, price.max_charge_usd if price else None


class JobQuery(Paged, Window):
    start: Time = Field(alias="from", description="Jobs created from this time on (RFC 3339).")
    end: Time = Field(alias="to", description="And before this one, at most 35 days later.")
    rule_id: UUID | None = None
    job_id: UUID | None = None
    work_id: str | None = Field(None, max_length=64)
    evaluator_id: EvaluatorId | None = None
    version: Version | None = None
    status: Job.Status | None = None
    retry_reason: str | None = Field(
        None, max_length=64, description="An exact code, such as budget_exhausted."
    )

    @model_validator(mode="after")
    def _refuse_long_windows(self) -> Self:
        if self.end - self.start > LONGEST_WINDOW:
            raise ValueError("The window is longer than 35 days. Read a shorter one.")
        return self


def matching_jobs(actor: Actor, query: JobQuery) -> QuerySet[Job]:
    wanted = query.model_dump(include={"job_id", "work_id", "status", "retry_reason"}) | {
        "rule__rule_id": query.rule_id,
        "evaluator__evaluator_id": query.evaluator_id,
        "evaluator__version": query.version,
    }
    given = {column: value for column, value in wanted.items() if value is not None}
    return Job.of(actor.project).filter(**given, **query.lookups("created_at"))


def _plan_admission(job: Job, now: AllowanceView | None) -> PlanAdmission | None:
    refusals = {"plan_limit_reached": "refused", "plan_limits_unavailable": "unavailable"}
    status = "admitted" if job.admitted_at else refusals.get(job.retry_reason or "")
    if status is None:
        return None
    seen = job if status != "unavailable" else Job()
    current = now and {
        "current_period": now.period,
        "current_used": now.used,
        "current_limit": now.limit,
        "resets_at": now.resets_at,
    }
    period = seen.period and f"{seen.period:%Y-%m}"
    return PlanAdmission.model_validate(vars(seen) | {"status": status, "period": period} | (current or {}))


def _view(job: Job, allowance: AllowanceView | None, pause: Pause | None) -> JobView:
    reason = reason_for(job.retry_reason, pause) if job.retry_reason else None
    derived = {
        "rule_id": job.rule.rule_id,
        "evaluator": job.evaluator.ref,
        "explanation": reason and f"{reason.why} {reason.remedy}",
        "plan_admission": _plan_admission(job, allowance),
    }
    return JobView.model_validate(vars(job) | derived)


class JobList(BaseModel):
    jobs: list[JobView]
    pagination: Pagination


@register
class ListJobs(Read[JobQuery, JobList]):
    """List sampled jobs, newest first, and why any waits. Scores are in the results."""

    name = "list_evaluation_jobs"
    route = "/evaluation/jobs"
    command = "evals jobs"
    scopes = (Scope.EVALS_READ,)
    columns = ("job_id", "evaluator.evaluator_id", "status", "retry_reason", "next_attempt_at")

    def read(self, actor: Actor, arguments: JobQuery) -> JobList:
        jobs = matching_jobs(actor, arguments).select_related("rule", "evaluator")
        rows, pagination = page_of(jobs, actor, arguments, "created_at")
        allowance = allowance_if_readable(actor.project)
        paused = {row.evaluator for row in rows if row.retry_reason == PAUSED}
        pauses = {version: current_pause(version) for version in paused}
        views = [_view(row, allowance, pauses.get(row.evaluator)) for row in rows]
        return JobList(jobs=views, pagination=pagination)
