"""Pages that make an evaluator version."""

from functools import partial
from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from evals.evaluators.operations import AddStarterEvaluators, CreateEvaluator, StartersAdded
from evals.evaluators.schemas import EvaluatorView
from evals.evaluators.views import chosen_version
from evals.forms.assertions import AssertionsForm
from evals.forms.call_choices import call_choices
from evals.forms.definition import DefinitionForm
from evals.forms.judge import JudgeForm
from evals.forms.trajectory import TrajectoryForm
from evals.models import EvaluatorVersion
from portal.core.actors import Actor
from portal.core.pages.forms import WritePage
from portal.core.pages.routes import page_url
from portal.runs.filters import recent_tools
from portal.runs.models import StoredRun

FORMS: dict[str, type[DefinitionForm]] = {
    form.kind: form for form in (AssertionsForm, TrajectoryForm, JudgeForm)
}


def create_evaluator(request: HttpRequest, actor: Actor) -> HttpResponse:
    return _build(request, actor, None, "New evaluator", page_url(actor, "evaluators"))


def next_version(request: HttpRequest, actor: Actor, evaluator_id: str) -> HttpResponse:
    base, _ = chosen_version(request, actor, evaluator_id)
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

    form = FORMS.get(request.GET.get("kind") or (base.kind if base else ""), AssertionsForm)
    shown = form(actor.project, request.POST or None, base)
    if name := request.GET.get("name"):
        shown.initial = {**shown.initial, "display_name": name}
    context: dict[str, Any] = {
        "kinds": [(kind, each.label) for kind, each in FORMS.items()],
        "tools": recent_tools(actor.project),
        # Called by the template, so only for a form that offers them.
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
        form_template="evals/builder.html",
        confirm_template="evaluators/confirm.html",
        context=context,
    ).with_form(shown)
