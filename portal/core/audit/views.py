"""The audit log's page."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from portal.core.actors import Actor
from portal.core.audit.log import INGEST
from portal.core.audit.queries import AuditQuery, ListAuditEntries
from portal.core.pages.routes import query_for
from portal.core.registry.invoke import read


def audit_log(request: HttpRequest, actor: Actor) -> HttpResponse:
    listing = read(ListAuditEntries(), actor, query_for(AuditQuery, request))
    return render(request, "audit/log.html", {"listing": listing, "ingest": INGEST})
