"""The pages of sampling rules and of their jobs."""

from datetime import timedelta
from uuid import UUID, uuid4

from django.conf import settings
from django.db.models import Count
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone

from evals.budgets.judge_requests import current_refusal
from evals.budgets.pauses import PAUSED, current_pause
from evals.evaluators.queries import version_titles
from evals.models import Job
from evals.sampling.forms import RuleForm
from evals.sampling.operations import DeleteSamplingRule, UpsertSamplingRule, find_rule
from evals.sampling.queries import JobQuery, ListJobs, forecast, matching_jobs, rule_views, rules_of
from evals.sampling.reasons import REASONS, reason_for
from evals.sampling.schemas import RuleRef
from portal.core.actors import Actor, origin_names
from portal.core.pages.forms import WritePage
from portal.core.pages.routes import page_url, query_for
from portal.core.pagination import Paged, page_of
from portal.core.registry.arguments import parse_arguments
from portal.core.registry.invoke import read
from portal.runs.filters import recent_tools
from replayproof.common.refusals import Refusal

DAY = timedelta(days=1)


def sampling_rules(request: HttpRequest, actor: Actor) -> HttpResponse:
    rules, pagination = page_of(
        rules_of(actor.project), actor, parse_arguments(Paged, query_for(Paged, request))
    )
    pending = Job.across_projects.filter(rule__in=rules, status__in=Job.PENDING).values_list("rule")
    backlog = dict(pending.annotate(count=Count("pk")))
    cards = []
    for rule, view in zip(rules, rule_views(actor.project, rules), strict=True):
        refusal = current_refusal(rule.evaluator) if rule.evaluator.is_paid else None
        pause = current_pause(rule.evaluator)
        code = refusal.code if refusal else PAUSED if pause else view.budget.status
        blocked = reason_for(code, pause) if rule.active and code in REASONS else None
        cards.append((rule, view, forecast(rule), backlog.get(rule.pk, 0), blocked))
    context = {"cards": cards, "pagination": pagination, "tick_seconds": settings.SAMPLER_SLOT_SECONDS}
    return render(request, "sampling/rules.html", context)


def set_rule(request: HttpRequest, actor: Actor, rule_id: UUID | None = None) -> HttpResponse:
    rule = find_rule(actor, RuleRef(rule_id=rule_id)) if rule_id else None
    initial = {"rule_id": uuid4()} | RuleForm.initial_for(rule)
    if handle := request.GET.get("evaluator"):
        initial["evaluator"] = handle
    return WritePage(
        request=request,
        actor=actor,
        operation=UpsertSamplingRule(),
        title="Change the sampling rule" if rule else "New sampling rule",
        button="Save the rule",
        back=page_url(actor, "sampling_rules"),
        form_template="sampling/rule_form.html",
        confirm_template="evaluators/confirm.html",
        context={"tools": recent_tools(actor.project), "tick_seconds": settings.SAMPLER_SLOT_SECONDS},
    ).with_form(RuleForm(actor, {}, request.POST or None, initial=initial))


def delete_rule(request: HttpRequest, actor: Actor, rule_id: UUID) -> HttpResponse:
    return WritePage(
        request=request,
        actor=actor,
        operation=DeleteSamplingRule(),
        title="Delete the sampling rule",
        button="Delete",
        back=page_url(actor, "sampling_rules"),
    ).without_form({"rule_id": rule_id})


def jobs(request: HttpRequest, actor: Actor) -> HttpResponse:
    # The default window is in whole days, so that it is the same when the next page is read with a cursor.
    tomorrow = timezone.now().replace(hour=0, minute=0, second=0, microsecond=0) + DAY
    window = {"from": (tomorrow - 35 * DAY).isoformat(), "to": tomorrow.isoformat()}
    given = window | query_for(JobQuery, request)
    context = {"given": given, "statuses": Job.Status.values}
    try:
        listing = read(ListJobs(), actor, given)
    except Refusal as refusal:
        return render(request, "sampling/jobs.html", context | {"refusal": refusal}, status=refusal.status)
    groups = matching_jobs(actor, parse_arguments(JobQuery, given)).values_list("status", "retry_reason")
    counted = list(groups.annotate(count=Count("pk")).order_by("-count"))
    names, titles = origin_names(actor.project), version_titles(actor.project)
    found = {
        "totals": [
            (each, sum(n for status, _, n in counted if status == each)) for each in Job.Status.values
        ],
        "causes": [
            (status, code, n, reason_for(code))
            for status, code, n in counted
            if code and status != "cancelled"
        ],
        "rows": [
            (job, titles[job.evaluator.handle], names.get(job.origin or "", "A former member"))
            for job in listing.jobs
        ],
        "pagination": listing.pagination,
    }
    return render(request, "sampling/jobs.html", context | found)
