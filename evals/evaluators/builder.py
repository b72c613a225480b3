"""The pages that create evaluator versions, and the recorded tool calls that their forms suggest."""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from evals.evaluators.forms import (
    definition_form,
    write_value,
)
from evals.evaluators.operations import AddStarterEvaluators, CreateEvaluator, StartersAdded
from evals.evaluators.schemas import EvaluatorView
from evals.evaluators.views import chosen_version
from evals.evaluators.vocabulary import project_vocabulary
from evals.models import EvaluatorVersion
from evals.scoring.kinds import KINDS
from evals.scoring.text import MAX_QUOTED
from evals.scoring.tool_calls.vocabulary import Term, Vocabulary
from portal.core.actors import Actor
from portal.core.pages.forms import WritePage
from portal.core.pages.routes import page_url
from portal.runs.filters import MOST_SUGGESTED, recent_tools
from portal.runs.models import StoredRun

MOST_ARGUMENTS = 40
MOST_VALUES = 30

# The values of each argument of each tool, as a person would type them.
CallChoices = dict[str, dict[str, list[str]]]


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
    """The tools, arguments and values that evaluators/call_choices.html suggests.

    They come from the project's newest runs, unless a vocabulary is given.
    """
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
