from uuid import UUID

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from evals.operations.backfills import CancelBackfill
from evals.queries.backfills import GetBackfill, ListBackfills
from portal.core.actors import Actor
from portal.core.pages.addresses import page_url, query_for
from portal.core.pages.writing import WritePage
from portal.core.paging import Paged
from portal.core.registry.invoke import read


def backfills(request: HttpRequest, actor: Actor) -> HttpResponse:
    listing = read(ListBackfills(), actor, query_for(Paged, request))
    running = any(each.status == "running" for each in listing.backfills)
    return render(request, "evals/backfills.html", {"listing": listing, "running": running})


def backfill(request: HttpRequest, actor: Actor, backfill_id: UUID) -> HttpResponse:
    found = read(GetBackfill(), actor, {"backfill_id": backfill_id})
    return render(request, "evals/backfill.html", {"backfill": found, "running": found.status == "running"})


def cancel_backfill(request: HttpRequest, actor: Actor, backfill_id: UUID) -> HttpResponse:
    return WritePage(
        request=request,
        actor=actor,
        operation=CancelBackfill(),
        title="Stop the backfill",
        button="Stop it",
        back=page_url(actor, "backfill", backfill_id),
    ).without_form({"backfill_id": backfill_id})
