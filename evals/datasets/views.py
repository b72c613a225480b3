"""The pages that list datasets and their cases, show one case, and change or freeze a draft."""

from collections.abc import Callable, Sequence
from typing import Any

from django.contrib import messages
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from evals.backfills.views import selected_runs
from evals.datasets.cases import case_traces, unpack_traces
from evals.datasets.forms import AddRunsForm, ExpectationForm, ImportCasesForm, hidden_file_fields
from evals.datasets.operations import (
    AddCases,
    FreezeDataset,
    ImportCases,
    RemoveCase,
    UpdateCase,
    find_draft_case,
)
from evals.datasets.queries import (
    CaseExportQuery,
    CompareDatasetVersions,
    DatasetComparisonQuery,
    ExportCases,
    GetDatasetVersion,
    ListDatasetCases,
    ListDatasets,
    ListDatasetVersions,
    cases_of,
)
from evals.datasets.schemas import CaseId, CasesAdded, DraftCaseRef, DraftOrVersion, case_views
from evals.datasets.versions import count_differences, dataset_versions, find_dataset
from evals.models import CaseEvidence
from evals.results.subjects import proof_path, ref_column
from portal.core.actors import Actor
from portal.core.pages.forms import WritePage
from portal.core.pages.routes import page_url, query_for
from portal.core.pagination import Paged
from portal.core.registry.arguments import parse_arguments
from portal.core.registry.invoke import read
from portal.runs.dialogue import dialogue, instructions_and_history, other_errors
from portal.runs.extensions import Panel
from portal.runs.models import StoredRun
from portal.runs.views import ENTRIES_A_PAGE, TURNS_A_PAGE
from portal.traces.build import build_run
from portal.traces.fragments import read_spans
from replayproof.common.refusals import not_found

STEPS_A_PAGE = 100
CONTENT_TYPES = {"csv": "text/csv; charset=utf-8", "jsonl": "application/jsonl; charset=utf-8"}


def datasets(request: HttpRequest, actor: Actor) -> HttpResponse:
    listing = read(ListDatasets(), actor, query_for(Paged, request))
    return render(request, "datasets/datasets.html", {"listing": listing})


def dataset(request: HttpRequest, actor: Actor, dataset_id: str) -> HttpResponse:
    row, newest = find_dataset(actor.project, dataset_id), dataset_versions(actor.project, dataset_id).first()
    query = query_for(Paged, request) | {"dataset_id": dataset_id}
    shows_versions = request.GET.get("view") == "versions"
    operation: Any = ListDatasetVersions() if shows_versions else ListDatasetCases()
    counts = count_differences(newest.items.all(), row.draft.all()) if newest else None
    context = {
        "dataset_id": dataset_id,
        "draft_cases": row.draft.count(),
        "newest": newest,
        "counts": counts,
        "unfrozen": not counts or bool(counts.added or counts.removed or counts.changed),
        "shows_versions": shows_versions,
        "listing": read(operation, actor, query),
    }
    return render(request, "datasets/dataset.html", context)


def dataset_version(request: HttpRequest, actor: Actor, dataset_id: str, version: int) -> HttpResponse:
    ref = {"dataset_id": dataset_id, "version": version}
    context = {
        "version": read(GetDatasetVersion(), actor, ref),
        "newest": dataset_versions(actor.project, dataset_id).first(),
        "listing": read(ListDatasetCases(), actor, query_for(Paged, request) | ref),
    }
    return render(request, "datasets/version.html", ref | context)


def compare_versions(request: HttpRequest, actor: Actor, dataset_id: str, version: int) -> HttpResponse:
    ref = {"dataset_id": dataset_id, "version": version}
    comparison = read(CompareDatasetVersions(), actor, query_for(DatasetComparisonQuery, request) | ref)
    rows = [
        (each, *(side and side.model_dump(include=set(each.fields)) for side in (each.before, each.after)))
        for each in comparison.differences
    ]
    numbers = dataset_versions(actor.project, dataset_id).values_list("version", flat=True)
    context = {"comparison": comparison, "rows": rows, "numbers": numbers.exclude(version=version)}
    return render(request, "datasets/compare.html", ref | context)


def export_dataset(request: HttpRequest, actor: Actor, dataset_id: str) -> HttpResponse:
    query: dict[str, Any] = query_for(CaseExportQuery, request) | {"dataset_id": dataset_id, "cursor": None}
    wanted = parse_arguments(CaseExportQuery, query)
    name = f"{dataset_id}-{f'v{wanted.version}' if wanted.version else 'draft'}.{wanted.format}"
    response = HttpResponse(content_type=CONTENT_TYPES[wanted.format])
    response["Content-Disposition"] = f'attachment; filename="{name}"'
    while True:
        page = read(ExportCases(), actor, query)
        response.write(page.content)
        query["cursor"] = page.pagination.next_cursor
        if not query["cursor"]:
            return response


class CaseRef(DraftOrVersion):
    case_id: CaseId


def dataset_case(request: HttpRequest, actor: Actor, dataset_id: str) -> HttpResponse:
    query = {"case_id": request.GET.get("case_id"), "version": request.GET.get("version") or None}
    wanted = parse_arguments(CaseRef, query | {"dataset_id": dataset_id})
    case = cases_of(actor, wanted).filter(case_id=wanted.case_id).first()
    if case is None:
        raise not_found("case with this id there", "Open the dataset to see its cases.")
    page = Paginator(case_traces(case), TURNS_A_PAGE).get_page(request.GET.get("page"))
    turns = []
    for number, (run_id, protobuf) in enumerate(page, page.start_index()):
        run = build_run(run_id, read_spans(protobuf))
        entries = dialogue(run)
        turns.append(
            {
                "number": number,
                "run": run,
                "given": instructions_and_history(run) if number == 1 else [],
                "entries": entries[:ENTRIES_A_PAGE],
                "left_out": max(0, len(entries) - ENTRIES_A_PAGE),
                "errors": other_errors(run),
                "url": page_url(actor, "case_steps", case.evidence_digest, number),
            }
        )
    context = {
        "dataset_id": dataset_id,
        "version": wanted.version,
        "case": case_views(actor, dataset_id, wanted.version, [case])[0],
        "page": page,
        "turns": turns,
    }
    if case.subject_ref:
        source = StoredRun.of(actor.project).filter(**{ref_column(case.subject_kind): case.subject_ref})
        if now := dict(source.values_list("run_id", "revision")):
            context["source_url"] = proof_path(actor.project, case.subject_kind, case.subject_ref)
            context["source_grew"] = now != case.run_revisions
    return render(request, "datasets/case.html", context)


def case_steps(request: HttpRequest, actor: Actor, digest: str, turn: int) -> HttpResponse:
    copy = CaseEvidence.of(actor.project).filter(digest=digest).first()
    traces = unpack_traces(copy.packed) if copy else []
    if not 1 <= turn <= len(traces):
        raise not_found("such turn of a case", "Open the case to see its turns.")
    run_id, protobuf = traces[turn - 1]
    steps = build_run(run_id, read_spans(protobuf)).steps
    chosen = next((index for index, step in enumerate(steps) if step.span_id == request.GET.get("step")), 0)
    page = Paginator(steps, STEPS_A_PAGE).get_page(request.GET.get("page") or chosen // STEPS_A_PAGE + 1)
    return render(request, "datasets/steps.html", {"turn": turn, "run_id": run_id, "page": page})


def add_button(actor: Actor, run: StoredRun | None, turns: Sequence[StoredRun]) -> Panel:
    selected = {"run_ids": run.run_id} if run else {"conversation_id": turns[0].conversation_id}
    return Panel("datasets/add_button.html", {"add_url": page_url(actor, "add_cases", **selected)})


def redirect_to_draft(request: HttpRequest, actor: Actor) -> Callable[[CasesAdded], HttpResponse]:
    def done(added: CasesAdded) -> HttpResponse:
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
        done=redirect_to_draft(request, actor),
        form_template="datasets/add_cases.html",
        context={"selection": selection, "of_runs": True},
    ).with_form(AddRunsForm(actor, {"filter": selection}, request.POST or None, initial=_initial(request)))


def import_cases(request: HttpRequest, actor: Actor) -> HttpResponse:
    if upload := request.FILES.get("file"):
        # `WritePage` carries posted fields on to the confirmation, but not files.
        posted = request.POST.copy()
        for name, value in hidden_file_fields(upload).items():
            posted[name] = value
        request.POST = posted  # type: ignore[assignment]
    form = ImportCasesForm(actor, {}, request.POST or None, request.FILES or None, initial=_initial(request))
    return WritePage(
        request=request,
        actor=actor,
        operation=ImportCases(),
        title="Import cases from a file",
        button="Import",
        back=page_url(actor, "datasets"),
        done=redirect_to_draft(request, actor),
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
