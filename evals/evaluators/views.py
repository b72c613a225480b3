"""The pages that list evaluators, show one, and compare two of its versions."""

from django.db.models import OuterRef, Subquery
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from evals.budgets.judge_requests import current_refusal
from evals.evaluators.dry_run import dry_run
from evals.evaluators.operations import missing_starters
from evals.evaluators.queries import ListEvaluators, find_newest, find_version, versions_of
from evals.evaluators.schemas import EvaluatorId, EvaluatorView, Version
from evals.models import EvaluatorVersion, Result, SamplingRule
from evals.results.blind_review import TOTALS, blinding, count_hidden, hidden_notice, visible
from evals.results.freshness import NEWEST
from evals.results.metrics import STORED, figures_for, series_name
from evals.results.panels import cards_for_versions
from evals.results.subjects import proof_path
from evals.sampling.reasons import reason_for
from evals.scoring.kinds import SubjectKind
from portal.core.actors import Actor
from portal.core.pages.routes import query_for
from portal.core.pagination import Paged
from portal.core.registry.arguments import Arguments, parse_arguments
from portal.core.registry.invoke import read
from portal.runs.tallies.queries import latest_period

MOST_DIFFERENCES_SHOWN = 50


class VersionChoice(Arguments):
    evaluator_id: EvaluatorId
    version: Version | None = None
    against: Version | None = None


def chosen_version(
    request: HttpRequest, actor: Actor, evaluator_id: str
) -> tuple[EvaluatorVersion, VersionChoice]:
    """The version that the address names, or else the newest. The page says which one it shows."""
    choice = parse_arguments(
        VersionChoice, query_for(VersionChoice, request) | {"evaluator_id": evaluator_id}
    )
    if choice.version:
        return find_version(actor.project, evaluator_id, choice.version), choice
    return find_newest(actor.project, evaluator_id), choice


def evaluators(request: HttpRequest, actor: Actor) -> HttpResponse:
    context = {
        "listing": read(ListEvaluators(), actor, query_for(Paged, request)),
        "starters": missing_starters(actor.project),
    }
    return render(request, "evaluators/evaluators.html", context)


def evaluator(request: HttpRequest, actor: Actor, evaluator_id: str) -> HttpResponse:
    version, _ = chosen_version(request, actor, evaluator_id)
    versions = list(versions_of(actor.project, evaluator_id))
    period = latest_period(actor.project, None)
    figures = figures_for(actor, period)
    context = {
        "version": version,
        "rule": EvaluatorView.of(version).rule,
        "obstacle": reason_for(refusal.code)
        if version.is_paid and (refusal := current_refusal(version))
        else None,
        "config": version.scorer.config,
        "versions": [
            (each, sum(figures.count_ever(series_name(STORED, each.pk, kind)) for kind in SubjectKind))
            for each in versions
        ],
        "newest": versions[0],
        "older_rules": SamplingRule.of(actor.project)
        .filter(
            SamplingRule.ACTIVE, evaluator__in=[each for each in versions if each.version < version.version]
        )
        .select_related("evaluator"),
        "period": period,
        "cards": cards_for_versions(actor, [version], period, figures),
    }
    return render(request, "evaluators/evaluator.html", context)


def compare_versions(request: HttpRequest, actor: Actor, evaluator_id: str) -> HttpResponse:
    new, choice = chosen_version(request, actor, evaluator_id)
    old = find_version(actor.project, evaluator_id, choice.against or max(1, new.version - 1))
    same_subject = Result.across_projects.filter(
        NEWEST,
        evaluator=old,
        subject_kind=OuterRef("subject_kind"),
        subject_ref=OuterRef("subject_ref"),
        expectation=OuterRef("expectation"),
    )
    scored_twice = (
        Result.across_projects.filter(NEWEST, evaluator=new)
        .annotate(old_value=Subquery(same_subject.values("numeric_value")))
        .filter(old_value__isnull=False)
    )
    hidden = blinding.hidden_from(actor, TOTALS)
    both = visible(scored_twice, hidden)
    differing = both.exclude(numeric_value=Subquery(same_subject.values("numeric_value")))
    listed = list(differing.select_related("run").order_by("-pk")[:MOST_DIFFERENCES_SHOWN])
    # The rows are filtered already. This records that the person has seen these runs' scores.
    blinding.hidden_from(actor, [result.run_id for result in listed])
    context = {
        "old": old,
        "new": new,
        "versions": versions_of(actor.project, evaluator_id),
        "before": EvaluatorView.of(old).definition(),
        "proposed": EvaluatorView.of(new).definition(),
        "dry_run": None if new.is_paid else dry_run(actor, new, old),
        "shared": both.count(),
        "differ": differing.count(),
        "differences": [
            (result, proof_path(actor.project, result.subject_kind, result.subject_ref)) for result in listed
        ],
        "hidden": hidden_notice(count_hidden(scored_twice, hidden), "result"),
    }
    return render(request, "evaluators/compare.html", context)
