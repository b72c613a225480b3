"""Pages that change a draft, or freeze it."""

from collections.abc import Callable
from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from evals.backfills.views import selected_runs
from evals.datasets.forms import AddRunsForm, ExpectationForm, ImportForm, carried
from evals.datasets.operations.adding import AddCases
from evals.datasets.operations.editing import RemoveCase, UpdateCase, find_draft_case
from evals.datasets.operations.freezing import FreezeDataset
from evals.datasets.operations.importing import ImportCases
from evals.datasets.schemas import Added, DraftCaseRef, case_views
from portal.core.actors import Actor
from portal.core.pages.forms import WritePage
from portal.core.pages.routes import page_url
from portal.core.registry.arguments import parse_arguments


def to_the_draft(request: HttpRequest, actor: Actor) -> Callable[[Added], HttpResponse]:
    def done(added: Added) -> HttpResponse:
        messages.success(request, f"Cases: {added}.")
        return redirect(page_url(actor, "dataset", added.dataset_id))

    return done


def _initial(request: HttpRequest) -> dict[str, Any]:
    return {"dataset_id": request.GET.get("dataset_id")}


def add_cases(request: HttpRequest, actor: Actor) -> HttpResponse:
    selection = selected_runs(request)
    return WritePage(
        request=request,
        actor=actor,
        operation=AddCases(),
        title="Add to a dataset",
        button="Add",
        back=page_url(actor, "datasets"),
        done=to_the_draft(request, actor),
        form_template="datasets/adding.html",
        context={"selection": selection, "of_runs": True},
    ).with_form(AddRunsForm(actor, {"filter": selection}, request.POST or None, initial=_initial(request)))


def import_cases(request: HttpRequest, actor: Actor) -> HttpResponse:
    if upload := request.FILES.get("file"):
        # WritePage carries what was posted on to the confirmation.
        posted = request.POST.copy()
        for name, value in carried(upload).items():
            posted[name] = value
        request.POST = posted  # type: ignore[assignment]
    form = ImportForm(actor, {}, request.POST or None, request.FILES or None, initial=_initial(request))
    return WritePage(
        request=request,
        actor=actor,
        operation=ImportCases(),
        title="Import cases from a file",
        button="Import",
        back=page_url(actor, "datasets"),
        done=to_the_draft(request, actor),
        form_template="datasets/import.html",
    ).with_form(form)


def edit_case(request: HttpRequest, actor: Actor, dataset_id: str) -> HttpResponse:
    ref = parse_arguments(DraftCaseRef, {"dataset_id": dataset_id, "case_id": request.GET.get("case_id")})
    (case,) = case_views(actor, dataset_id, None, [find_draft_case(actor, dataset_id, ref.case_id)])
    return WritePage(
        request=request,
        actor=actor,
        operation=UpdateCase(),
        title="What this case expects",
        button="Save",
        back=page_url(actor, "dataset_case", dataset_id, case_id=case.case_id),
        form_template="datasets/edit.html",
        context={"case": case},
    ).with_form(ExpectationForm(dataset_id, case, request.POST or None))


def remove_case(request: HttpRequest, actor: Actor, dataset_id: str) -> HttpResponse:
    return WritePage(
        request=request,
        actor=actor,
        operation=RemoveCase(),
        title="Remove the case from the draft",
        button="Remove",
        back=page_url(actor, "dataset", dataset_id),
    ).without_form({"dataset_id": dataset_id, "case_id": request.GET.get("case_id")})


def freeze_dataset(request: HttpRequest, actor: Actor, dataset_id: str) -> HttpResponse:
    return WritePage(
        request=request,
        actor=actor,
        operation=FreezeDataset(),
        title="Freeze the draft",
        button="Freeze",
        back=page_url(actor, "dataset", dataset_id),
        done=lambda frozen: redirect(page_url(actor, "dataset_version", dataset_id, frozen.version)),
    ).without_form({"dataset_id": dataset_id})
