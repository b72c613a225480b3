"""The pages that set retention, start an erasure and show its progress."""

from typing import Any
from uuid import UUID

from django import forms
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from portal.core.actors import Actor
from portal.core.pages.forms import OperationForm, WritePage
from portal.core.pages.routes import page_url, query_for
from portal.core.registry.invoke import read
from portal.core.registry.operation import Write
from portal.runs.erasure.operations import NOUNS, EraseConversation, EraseRun, EraseUser, SetRetention
from portal.runs.erasure.queries import (
    MOST_DAYS,
    ErasureQuery,
    ErasureView,
    GetErasure,
    GetRetention,
    ListErasures,
)
from portal.runs.erasure.targets import CONVERSATION, RUN, USER
from portal.runs.links import run_path
from portal.runs.models import Tombstone

TOMBSTONES_A_PAGE = 50
_OPERATIONS: dict[str, Write[Any, ErasureView]] = {
    RUN: EraseRun(),
    CONVERSATION: EraseConversation(),
    USER: EraseUser(),
}


class EraseForm(OperationForm):
    reason = forms.CharField(
        max_length=200,
        help_text="Shown on every tombstone for good, such as a ticket's number. Do not name the person.",
    )

    def __init__(self, kind: str, request: HttpRequest) -> None:
        super().__init__(request.POST or None, initial={f"{kind}_id": request.GET.get("id")})
        self.fields[f"{kind}_id"] = forms.CharField(label=f"The {NOUNS[kind]}'s id", strip=kind == RUN)
        if kind == USER:
            self.fields["whole_conversations"] = forms.BooleanField(
                required=False, label="Also other users' turns in their conversations"
            )
        self.order_fields([f"{kind}_id"])


class RetentionForm(OperationForm):
    days = forms.IntegerField(
        label="Days to keep a run",
        min_value=0,
        max_value=MOST_DAYS,
        help_text="Counted from when its last span arrived. 0 keeps runs for good.",
    )
    erase_notes = forms.BooleanField(
        required=False,
        label="Also erase reviewers' notes",
        help_text="Comments, text answers and marked steps. They can quote a run, but cannot be redone.",
    )


def erasures(request: HttpRequest, actor: Actor) -> HttpResponse:
    context = {
        "retention": read(GetRetention(), actor, {}),
        "listing": read(ListErasures(), actor, query_for(ErasureQuery, request)),
    }
    return render(request, "erasure/erasures.html", context)


def erasure(request: HttpRequest, actor: Actor, erasure_id: UUID) -> HttpResponse:
    shown = read(GetErasure(), actor, {"erasure_id": erasure_id})
    run_ids = Tombstone.objects.filter(erasure__erasure_id=erasure_id).order_by("pk")
    page = Paginator(run_ids.values_list("run__run_id", flat=True), TOMBSTONES_A_PAGE).get_page(
        request.GET.get("page")
    )
    links = [(run_id, run_path(actor.project, run_id)) for run_id in page]
    context = {"erasure": shown, "noun": NOUNS[shown.kind], "page": page, "tombstones": links}
    return render(request, "erasure/erasure.html", context)


def erase(kind: str, request: HttpRequest, actor: Actor) -> HttpResponse:
    return WritePage(
        request=request,
        actor=actor,
        operation=_OPERATIONS[kind],
        title=f"Erase one {NOUNS[kind]}",
        button="Erase for good",
        back=page_url(actor, "erasures"),
        done=lambda receipt: redirect(page_url(actor, "erasure", receipt.erasure_id)),
        confirm_template="erasure/confirm.html",
    ).with_form(EraseForm(kind, request))


def set_retention(request: HttpRequest, actor: Actor) -> HttpResponse:
    now = read(GetRetention(), actor, {})
    form = RetentionForm(
        request.POST or None, initial={"days": now.days or 0, "erase_notes": now.erase_notes}
    )
    return WritePage(
        request=request,
        actor=actor,
        operation=SetRetention(),
        title="Retention",
        button="Save",
        back=page_url(actor, "erasures"),
    ).with_form(form)
