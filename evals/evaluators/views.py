"""The pages that list, show, compare and create evaluator versions."""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

from django.contrib import messages
from django.db.models import OuterRef, Subquery
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from evals.budgets.judge_requests import current_refusal
from evals.evaluators.forms import (
    definition_form,
    write_value,
)
from evals.evaluators.operations import (
    AddStarterEvaluators,
    CreateEvaluator,
    StartersAdded,
    dry_run,
    missing_starters,
)
from evals.evaluators.queries import ListEvaluators, find_newest, find_version, versions_of
from evals.evaluators.schemas import EvaluatorId, EvaluatorView, Version
from evals.evaluators.vocabulary import project_vocabulary
from evals.models import EvaluatorVersion, Result, SamplingRule
from evals.results.blind_review import TOTALS, blinding, count_hidden, hidden_notice, visible
from evals.results.freshness import NEWEST
from evals.results.metrics import STORED, figures_for, series_name
from evals.results.panels import cards_for_versions
from evals.results.subjects import proof_path
from evals.sampling.reasons import reason_for
from evals.scoring.kinds import KINDS, SubjectKind
from evals.scoring.text import MAX_QUOTED
from evals.scoring.tool_calls.vocabulary import Term, Vocabulary
from portal.core.actors import Actor
from portal.core.pages.forms import WritePage
from portal.core.pages.routes import page_url, query_for
from portal.core.pagination import Paged
from portal.core.registry.arguments import Arguments, parse_arguments
from portal.core.registry.invoke import read
from portal.runs.filters import MOST_SUGGESTED, recent_tools
from portal.runs.models import StoredRun
from portal.runs.tallies.queries import latest_period

MOST_DIFFERENCES_SHOWN = 50
MOST_ARGUMENTS = 40
MOST_VALUES = 30

# The values of each argument of each tool, as a person would type them.
CallChoices = dict[str, dict[str, list[str]]]


class VersionChoice(Arguments):
    evaluator_id: EvaluatorId
    version: Version | None = None
    against: Version | None = None


def _chosen_version(
    request: HttpRequest, actor: Actor, evaluator_id: str
) -> tuple[EvaluatorVersion, VersionChoice]:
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
    version, _ = _chosen_version(request, actor, evaluator_id)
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
    new, choice = _chosen_version(request, actor, evaluator_id)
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


def create_evaluator(request: HttpRequest, actor: Actor) -> HttpResponse:
    return _build(request, actor, None, "New evaluator", page_url(actor, "evaluators"))


def next_version(request: HttpRequest, actor: Actor, evaluator_id: str) -> HttpResponse:
    base, _ = _chosen_version(request, actor, evaluator_id)
    back = page_url(actor, "evaluator", evaluator_id, version=base.version)
    return _build(request, actor, base, f"New version of {base.display_name}", back)


def add_starters(request: HttpRequest, actor: Actor) -> HttpResponse:
    def done(added: StartersAdded) -> HttpResponse:
        if not StoredRun.production(actor.project).exists():
            messages.success(request, "Added the starters. There is no run to score yet.")
            return redirect(page_url(actor, "evaluators"))
        messages.success(request, "Added the starters. The workers score the stored runs with each.")
        return redirect(page_url(actor, "backfills"))

    return WritePage(
        request=request,
        actor=actor,
        operation=AddStarterEvaluators(),
        title="Add the starter evaluators",
        button="Add them",
        back=page_url(actor, "evaluators"),
        done=done,
    ).without_form({})


def _build(
    request: HttpRequest, actor: Actor, base: EvaluatorVersion | None, title: str, back: str
) -> HttpResponse:
    def done(created: EvaluatorView) -> HttpResponse:
        messages.success(request, f"Created version {created.version}. It has scored nothing yet.")
        return redirect(page_url(actor, "evaluator", created.evaluator_id, version=created.version))

    kind = request.GET.get("kind") or (base.kind if base else "")
    shown = definition_form(
        kind if kind in KINDS else next(iter(KINDS)), actor.project, request.POST or None, base
    )
    if name := request.GET.get("name"):
        shown.initial = {**shown.initial, "display_name": name}
    context: dict[str, Any] = {
        "kinds": [(name, each.label) for name, each in KINDS.items()],
        "tools": recent_tools(actor.project),
        # This reads many runs, so the template calls it only for a form that suggests calls.
        "call_choices": partial(call_choices, actor),
    }
    return WritePage(
        request=request,
        actor=actor,
        operation=CreateEvaluator(),
        title=title,
        button="Create this version",
        back=back,
        done=done,
        form_template="evaluators/builder.html",
        confirm_template="evaluators/confirm.html",
        context=context,
    ).with_form(shown)


def call_choices(actor: Actor, vocabulary: Vocabulary | None = None) -> CallChoices:
    """The tools, arguments and values that evaluators/call_choices.html suggests."""
    choices: CallChoices = {name: {} for name in recent_tools(actor.project)}
    most = MOST_VALUES if actor.reads_traces else 0
    for tool in (vocabulary or project_vocabulary(actor.project)).tools[:MOST_SUGGESTED]:
        choices[tool.name] = {
            argument.name: sorted(islice(_typed(argument), most))
            for argument in islice(tool.parts.values(), MOST_ARGUMENTS)
            # Other names cannot be typed as `name = value` on one line.
            if argument.name.isprintable() and "=" not in argument.name
        }
    return dict(sorted(choices.items()))


def _typed(argument: Term) -> Iterator[str]:
    return (text for text in map(write_value, _values(argument)) if len(text) <= MAX_QUOTED)


def _values(argument: Term) -> Iterator[Any]:
    yield from argument.values.values()
    for part in argument.parts.values():
        yield from ({part.name: value} for value in _values(part))
