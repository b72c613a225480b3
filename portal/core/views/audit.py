from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from portal.core.actors import Actor
from portal.core.audit import INGEST
from portal.core.pages.addresses import query_for
from portal.core.queries.administration import AuditQuery, ListAuditEntries
from portal.core.registry.invoke import read


def audit_log(request: HttpRequest, actor: Actor) -> HttpResponse:
    listing = read(ListAuditEntries(), actor, query_for(AuditQuery, request))
    return render(request, "core/audit.html", {"listing": listing, "ingest": INGEST})
