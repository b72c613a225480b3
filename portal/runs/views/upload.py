"""The page that takes trace files. Every file is read before anything is stored."""

from contextlib import nullcontext
from typing import IO, Any, cast

from django import forms
from django.conf import settings
from django.core.files.uploadedfile import UploadedFile
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from portal.core.actors import Actor
from portal.runs.ingest import ingest
from portal.traces.containers import limits
from portal.traces.errors import UnreadableTraces
from portal.traces.files import FORMATS
from portal.traces.gathering import Gathered, gather_sources
from portal.traces.inspection import inspected_runs
from portal.traces.sources import Source


class _SeveralFiles(forms.FileInput):
    allow_multiple_selected = True


class UploadForm(forms.Form):
    """Only draws the fields. Reading the files checks them."""

    traces = forms.FileField(
        label="Files",
        widget=_SeveralFiles,
        help_text=f"Up to {settings.DATA_UPLOAD_MAX_NUMBER_FILES} files and "
        f"{limits.MAX_UPLOAD_BYTES >> 20} MiB together, or {limits.MAX_UNPACKED_BYTES >> 20} MiB once gzip "
        "is unpacked. The command line takes more.",
    )
    messages_key = forms.CharField(
        required=False, help_text="Only for chat transcripts: the key that holds each one's messages."
    )


def upload(request: HttpRequest, actor: Actor) -> HttpResponse:
    messages_key = request.POST.get("messages_key", "").strip() or "messages"
    context = {"form": UploadForm(initial={"messages_key": messages_key}), "formats": FORMATS}
    if request.method != "POST":
        return render(request, "runs/upload.html", context)
    sources = [_source(file) for file in request.FILES.getlist("traces")]
    try:
        if not sources:
            raise UnreadableTraces("not_traces", "No file was sent. Choose at least one.")
        with gather_sources(sources, messages_key, most_unpacked=limits.MAX_UNPACKED_BYTES) as gathered:
            return render(request, "runs/uploaded.html", _store(actor, gathered))
    except UnreadableTraces as error:
        status = 413 if error.code == "too_large" else 400
        message = error.message.replace("Give --messages-key", "Set the messages key to")
        return render(
            request, "runs/upload.html", context | {"code": error.code, "error": message}, status=status
        )


def _source(file: "UploadedFile[bytes]") -> Source:
    return Source(file.name or "A file", lambda: nullcontext(cast(IO[bytes], file)))


def _store(actor: Actor, gathered: Gathered) -> dict[str, Any]:
    warnings = list(gathered.warnings)
    added = refused = 0
    for body in gathered.requests():
        outcome = ingest(actor, ExportTraceServiceRequest.FromString(body))
        added += outcome.added
        refused += outcome.rejected
        warnings += [reason for reason in outcome.reasons if reason not in warnings]
    tool_calls = sum(len(run.tool_calls) for run in inspected_runs(gathered, warnings))
    return {
        "runs": len(gathered),
        "conversations": len(set(gathered.conversations.values())),
        "tool_calls": tool_calls,
        "added": added,
        "repeated": gathered.span_count - added - refused,
        "rejected": gathered.rejected + refused,
        "warnings": warnings,
    }
