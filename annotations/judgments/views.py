"""The pages that list, export and record labels, and the panel of judgments on a proof page."""

from collections.abc import Sequence
from typing import Any

from django import forms
from django.db.models import Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from annotations.blind_review import before_showing_labels, unseen_by
from annotations.judgments.operations import SubmitAnnotation
from annotations.judgments.queries import AnnotationQuery, ExportAnnotations, ExportQuery, ListAnnotations
from annotations.models import Judgment
from annotations.rubrics.schemas import FAIL, PASS
from evals.evaluators.forms import Lines
from evals.evaluators.queries import newest_versions
from evals.results.blind_review import hides
from evals.results.subjects import NOUNS, Subject, find_subject, proof_path
from evals.results.views import SubjectRef
from evals.scoring.kinds import SubjectKind
from portal.core.actors import Actor
from portal.core.pages.forms import OperationForm, WritePage
from portal.core.pages.routes import page_url, query_for
from portal.core.registry.arguments import parse_arguments
from portal.core.registry.invoke import read
from portal.runs.extensions import Panel
from portal.runs.models import StoredRun

MOST_BESIDE_A_RUN = 200
CONTENT_TYPES = {"csv": "text/csv; charset=utf-8", "jsonl": "application/jsonl"}


def labels(request: HttpRequest, actor: Actor) -> HttpResponse:
    listing = read(ListAnnotations(), actor, query_for(AnnotationQuery, request))
    judged = Judgment.of(actor.project).filter(
        judgment_id__in=[each.judgment_id for each in listing.annotations]
    )
    said = dict(judged.values_list("judgment_id", "run__input"))
    rows = [(each, said.get(each.judgment_id)) for each in listing.annotations]
    context = {"listing": listing, "rows": rows, "partial": "true" if listing.hidden else None}
    return render(request, "judgments/labels.html", context)


def export_labels(request: HttpRequest, actor: Actor) -> HttpResponse:
    query: dict[str, Any] = query_for(ExportQuery, request) | {"cursor": None}
    form = parse_arguments(ExportQuery, query).format
    response = HttpResponse(content_type=CONTENT_TYPES[form])
    while True:
        page = read(ExportAnnotations(), actor, query)
        response.write(page.content)
        query["cursor"] = page.pagination.next_cursor
        if not query["cursor"]:
            name = f"{actor.project.slug}-labels{f'-without-{page.hidden}-hidden' if page.hidden else ''}"
            response["Content-Disposition"] = f'attachment; filename="{name}.{form}"'
            return response


def human_judgments(actor: Actor, run: StoredRun | None, turns: Sequence[StoredRun]) -> Panel:
    subject = (
        Subject(SubjectKind.RUN, run.run_id, [run])
        if run
        else Subject(SubjectKind.CONVERSATION, turns[0].conversation_id, list(turns))
    )
    about = Q(run__in=turns, subject_kind=SubjectKind.CONVERSATION) | Q(run__in=subject.rows)
    hidden = before_showing_labels(actor, [row.pk for row in subject.rows])
    shown = Judgment.of(actor.project).filter(about).exclude(unseen_by(actor, hidden))
    found = shown.select_related("user", "rubric", "item__queue", "replaced_by")
    judgments = list(found.prefetch_related("answers").order_by("-pk")[:MOST_BESIDE_A_RUN])
    now = {row.run_id: row.revision for row in turns}
    context = {
        "judgments": [
            (each, any(now.get(run_id) != seen for run_id, seen in each.run_revisions.items()))
            for each in judgments
            if not hasattr(each, "replaced_by") and not each.withdrawn
        ],
        "earlier": [each for each in judgments if hasattr(each, "replaced_by") and not each.withdrawn],
        "hidden": hides(hidden, subject),
        "judge_url": page_url(actor, "annotate", subject_kind=subject.kind, subject_ref=subject.ref),
    }
    return Panel("judgments/panel.html", context)


class AnnotationForm(OperationForm):
    metric_name = forms.CharField(
        label="What you are judging",
        max_length=120,
        widget=forms.TextInput({"list": "metrics"}),
        help_text="Use an evaluator's metric name to check that evaluator.",
    )
    label = forms.ChoiceField(
        label="Your verdict", choices={PASS: "Pass", FAIL: "Fail"}, widget=forms.RadioSelect
    )
    comment = Lines(3, required=False)

    def __init__(self, subject: SubjectRef, *args: Any) -> None:
        super().__init__(*args)
        self.subject = subject

    def arguments(self) -> dict[str, Any]:
        given = super().arguments()
        return given | self.subject.model_dump() | {"numeric_value": int(given["label"] == PASS)}


def annotate(request: HttpRequest, actor: Actor) -> HttpResponse:
    wanted = parse_arguments(SubjectRef, {name: request.GET.get(name) for name in SubjectRef.model_fields})
    subject = find_subject(actor.project, wanted.subject_kind, wanted.subject_ref)
    return WritePage(
        request=request,
        actor=actor,
        operation=SubmitAnnotation(),
        title=f"Judge this {NOUNS[subject.kind]}",
        button="Record it",
        back=proof_path(actor.project, subject.kind, subject.ref),
        form_template="judgments/form.html",
        context={
            "said": subject.rows[0].input,
            "metrics": newest_versions(actor.project).values_list("metric_name", flat=True),
        },
    ).with_form(AnnotationForm(wanted, request.POST or None))
