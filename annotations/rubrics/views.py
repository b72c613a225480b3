"""The rubric pages, and the form that creates a version."""

from collections.abc import Sequence
from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect, render
from django.utils.text import slugify

from annotations.models import RubricVersion
from annotations.rubrics.operations import CreateRubric
from annotations.rubrics.queries import RUBRICS, ListRubrics
from annotations.rubrics.schemas import USUAL_FAILURES
from evals.evaluators.forms import Lines, id_from_name
from evals.evaluators.queries import newest_versions
from evals.evaluators.schemas import EvaluatorId, Version
from portal.core.actors import Actor
from portal.core.models import Project
from portal.core.pages.forms import OperationForm, WritePage
from portal.core.pages.routes import page_url, query_for
from portal.core.pagination import Paged
from portal.core.registry.arguments import Arguments, parse_arguments
from portal.core.registry.invoke import read

QUESTION_KINDS = {
    "pass_fail": "Pass or fail",
    "category": "One of several",
    "scale": "A scale",
    "text": "Free text",
}


def _lines(text: str) -> list[str]:
    return [line.strip() for line in text.split("\n") if line.strip()]


class QuestionRow(forms.Form):
    text = forms.CharField(label="Question", required=False, max_length=2000)
    metric_name = forms.CharField(
        required=False,
        max_length=120,
        widget=forms.TextInput({"list": "metrics"}),
        help_text="Left empty, it is made from the question.",
    )
    kind = forms.ChoiceField(label="Answer", choices=QUESTION_KINDS)
    options = Lines(2, label="Options, one a line", required=False)
    low = forms.IntegerField(label="From", required=False, initial=1)
    high = forms.IntegerField(label="To", required=False, initial=5)
    optional = forms.BooleanField(required=False)

    def clean(self) -> None:
        given = self.cleaned_data
        if given.get("text") and given.get("metric_name") == "":
            given["metric_name"] = slugify(given["text"], allow_unicode=True).replace("-", "_")[:60]
        if bool(given.get("text")) != bool(given.get("metric_name")):
            self.add_error("metric_name" if given.get("text") else "text", "Fill this in too.")

    def question(self) -> dict[str, Any]:
        given = self.cleaned_data
        scale = {name: given[name] for name in ("low", "high") if given[name] is not None}
        own = {"category": {"options": _lines(given["options"])}, "scale": scale}.get(given["kind"], {})
        return {name: given[name] for name in ("text", "metric_name", "kind", "optional")} | own


class RubricForm(OperationForm):
    name = forms.CharField(max_length=120)
    rubric_id = forms.CharField(
        label="Id", max_length=64, required=False, help_text="Left empty, it is made from the name."
    )
    instructions = Lines(3, required=False, help_text="Reviewers see these beside every item.")
    failure_tags = Lines(5, label="Kinds of failure to tag, one a line", required=False)

    def __init__(self, project: Project, data: QueryDict | None, base: RubricVersion | None) -> None:
        tags = "\n".join(base.failure_tags if base else USUAL_FAILURES)
        super().__init__(data, initial=(vars(base) if base else {}) | {"failure_tags": tags})
        self.project, self.base = project, base
        if base:
            del self.fields["rubric_id"]
        initial = [each | {"options": "\n".join(each["options"])} for each in base.questions] if base else []
        rows = forms.formset_factory(
            QuestionRow, extra=0 if base else 1, can_delete=True, max_num=100, absolute_max=100
        )
        self.rows = {"questions": rows(data, prefix="questions", initial=None if data else initial)}

    def clean_rubric_id(self) -> str:
        made = id_from_name(self.cleaned_data.get("name", ""), self.cleaned_data["rubric_id"])
        if RUBRICS.versions(self.project, made).exists():
            raise forms.ValidationError(
                f"The id {made} is taken. Type another, or make that rubric's next version."
            )
        return made

    def clean(self) -> None:
        if not self.rows["questions"].is_valid():
            raise forms.ValidationError("Mend the questions that are marked below.")
        if not self._filled_rows():
            raise forms.ValidationError("Fill in at least one question.")

    def arguments(self) -> dict[str, Any]:
        given = super().arguments() | ({"rubric_id": self.base.rubric_id} if self.base else {})
        questions = [row.question() for row in self._filled_rows()]
        return given | {"questions": questions, "failure_tags": _lines(given["failure_tags"])}

    def rows_for_argument(self, name: str) -> Sequence[forms.BaseForm]:
        return self._filled_rows() if name == "questions" else ()

    def _filled_rows(self) -> list[QuestionRow]:
        rows = self.rows["questions"]
        return [row for row in rows if row.cleaned_data.get("text") and not row.cleaned_data["DELETE"]]


class RubricChoice(Arguments):
    rubric_id: EvaluatorId
    version: Version | None = None


def _chosen(request: HttpRequest, actor: Actor, rubric_id: str) -> RubricVersion:
    choice = parse_arguments(RubricChoice, query_for(RubricChoice, request) | {"rubric_id": rubric_id})
    return RUBRICS.find(actor.project, choice.rubric_id, choice.version)


def rubrics(request: HttpRequest, actor: Actor) -> HttpResponse:
    return render(
        request,
        "rubrics/rubrics.html",
        {"listing": read(ListRubrics(), actor, query_for(Paged, request))},
    )


def rubric(request: HttpRequest, actor: Actor, rubric_id: str) -> HttpResponse:
    context = {
        "rubric": _chosen(request, actor, rubric_id),
        "versions": RUBRICS.versions(actor.project, rubric_id),
    }
    return render(request, "rubrics/rubric.html", context)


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
        form_template="rubrics/form.html",
        context={"metrics": newest_versions(actor.project).values_list("metric_name", flat=True)},
    ).with_form(RubricForm(actor.project, request.POST or None, base))
