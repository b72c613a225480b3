"""A case's read-only page. All of it comes from the case's own evidence."""

from collections.abc import Sequence

from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from evals.datasets.evidence import unpack
from evals.datasets.queries.cases import cases_of
from evals.datasets.schemas import CaseId, DraftOrVersion, case_views
from evals.datasets.versions import item_traces
from evals.models import CaseEvidence
from evals.results.subjects import proof_path, ref_column
from portal.core.actors import Actor
from portal.core.pages.routes import page_url
from portal.core.registry.arguments import parse_arguments
from portal.runs.dialogue import dialogue, instructions_and_history, other_errors
from portal.runs.extensions import Panel
from portal.runs.models import StoredRun
from portal.runs.views import ENTRIES_A_PAGE, TURNS_A_PAGE
from portal.traces.build import build_run
from portal.traces.fragments import read_spans
from replayproof.common.refusals import not_found

STEPS_A_PAGE = 100


class CaseRef(DraftOrVersion):
    case_id: CaseId


def dataset_case(request: HttpRequest, actor: Actor, dataset_id: str) -> HttpResponse:
    query = {"case_id": request.GET.get("case_id"), "version": request.GET.get("version") or None}
    wanted = parse_arguments(CaseRef, query | {"dataset_id": dataset_id})
    case = cases_of(actor, wanted).filter(case_id=wanted.case_id).first()
    if case is None:
        raise not_found("case with this id there", "Open the dataset to see its cases.")
    page = Paginator(item_traces(case), TURNS_A_PAGE).get_page(request.GET.get("page"))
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
    traces = unpack(copy.packed) if copy else []
    if not 1 <= turn <= len(traces):
        raise not_found("such turn of a case", "Open the case to see its turns.")
    run_id, protobuf = traces[turn - 1]
    steps = build_run(run_id, read_spans(protobuf)).steps
    chosen = next((index for index, step in enumerate(steps) if step.span_id == request.GET.get("step")), 0)
    page = Paginator(steps, STEPS_A_PAGE).get_page(request.GET.get("page") or chosen // STEPS_A_PAGE + 1)
    return render(request, "datasets/steps.html", {"turn": turn, "run_id": run_id, "page": page})


def add_button(actor: Actor, run: StoredRun | None, turns: Sequence[StoredRun]) -> Panel:
    """For the proof page of a run or a conversation."""
    selected = {"run_ids": run.run_id} if run else {"conversation_id": turns[0].conversation_id}
    return Panel("datasets/add_button.html", {"add_url": page_url(actor, "add_cases", **selected)})
