from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from annotations.forms.rubrics import RubricForm
from annotations.lookups import find_rubric, rubric_versions
from annotations.models import RubricVersion
from annotations.operations.rubrics import CreateRubric
from annotations.queries.rubrics import ListRubrics
from evals.evaluators.queries import newest_versions
from evals.evaluators.schemas import EvaluatorId, Version
from portal.core.actors import Actor
from portal.core.pages.forms import WritePage
from portal.core.pages.routes import page_url, query_for
from portal.core.pagination import Paged
from portal.core.registry.arguments import Arguments, parse_arguments
from portal.core.registry.invoke import read


class RubricChoice(Arguments):
    rubric_id: EvaluatorId
    version: Version | None = None


def _chosen(request: HttpRequest, actor: Actor, rubric_id: str) -> RubricVersion:
    choice = parse_arguments(RubricChoice, query_for(RubricChoice, request) | {"rubric_id": rubric_id})
    return find_rubric(actor.project, choice.rubric_id, choice.version)


def rubrics(request: HttpRequest, actor: Actor) -> HttpResponse:
    return render(
        request,
        "annotations/rubrics.html",
        {"listing": read(ListRubrics(), actor, query_for(Paged, request))},
    )


def rubric(request: HttpRequest, actor: Actor, rubric_id: str) -> HttpResponse:
    context = {
        "rubric": _chosen(request, actor, rubric_id),
        "versions": rubric_versions(actor.project, rubric_id),
    }
    return render(request, "annotations/rubric.html", context)


def create_rubric(request: HttpRequest, actor: Actor) -> HttpResponse:
    base = _chosen(request, actor, request.GET["rubric_id"]) if "rubric_id" in request.GET else None
    return WritePage(
        request=request,
        actor=actor,
        operation=CreateRubric(),
        title=f"New version of {base.name}" if base else "New rubric",
        button="Create this version",
        back=page_url(actor, "rubrics"),
        done=lambda made: redirect(page_url(actor, "rubric", made.rubric_id, version=made.version)),
        form_template="annotations/rubric_form.html",
        context={"metrics": newest_versions(actor.project).values_list("metric_name", flat=True)},
    ).with_form(RubricForm(actor.project, request.POST or None, base))
