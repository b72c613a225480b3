"""The OTLP/HTTP receiver at `POST /v1/traces`."""

import logging

from django.db import InterfaceError, OperationalError
from django.dispatch import Signal
from django.http import HttpRequest, HttpResponse
from django.views.decorators.csrf import csrf_exempt
from google.protobuf.json_format import MessageToJson
from google.protobuf.message import Message
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)

from portal.core.actors import Channel
from portal.core.authentication import api_actor
from portal.core.scopes import Scope
from portal.runs.ingest import ingest
from portal.traces import otlp
from portal.traces.limits import UnreadableTraces
from replayproof.common.refusals import Refusal

# Sent with `stored` and `rejected`, two counts, for each OTLP request that is answered with success.
spans_received = Signal()

JSON = "application/json"
PROTOBUF = "application/x-protobuf"
DECODERS = {JSON: otlp.decode_json, PROTOBUF: otlp.decode_protobuf}

logger = logging.getLogger(__name__)


@csrf_exempt
def receive_traces(request: HttpRequest) -> HttpResponse:
    try:
        return _answer(request, _receive(request))
    except Refusal as refusal:
        return refuse(request, refusal)
    except (OperationalError, InterfaceError) as error:
        # Senders retry a 503 and drop their spans on a 500.
        logger.warning("Traces were not stored: the database is unavailable (%s).", type(error).__name__)
        return refuse(request, Refusal("unavailable", "The spans were not stored. Send them again.", 503))


def _receive(request: HttpRequest) -> ExportTraceServiceResponse:
    if request.method != "POST":
        raise Refusal("method_not_allowed", "Send traces with POST.", 405)
    actor = api_actor(request, Channel.OTLP)
    actor.require([Scope.TRACES_WRITE])
    outcome = ingest(actor, _decode(request))
    spans_received.send(None, stored=outcome.added, rejected=outcome.rejected)
    response = ExportTraceServiceResponse()
    if outcome.rejected:
        response.partial_success.rejected_spans = outcome.rejected
        response.partial_success.error_message = " ".join(outcome.reasons)
    return response


def _decode(request: HttpRequest) -> ExportTraceServiceRequest:
    encoding = request.headers.get("Content-Encoding", "").lower()
    if request.content_type not in DECODERS:
        raise Refusal("unsupported_media_type", f"Send {PROTOBUF} or {JSON}.", 415)
    if encoding not in ("", "identity", "gzip"):
        raise Refusal("unsupported_media_type", "Compress with gzip, or not at all.", 415)
    if int(request.META.get("CONTENT_LENGTH") or 0) > otlp.MAX_BODY_BYTES:
        raise Refusal(
            "too_large", f"The body is over {otlp.MAX_BODY_BYTES >> 20} MiB. Send less at once.", 413
        )
    try:
        # `request.body` would apply the much lower size limit of the other routes.
        body = request.read()
        return DECODERS[request.content_type](otlp.decompress(body) if encoding == "gzip" else body)
    except UnreadableTraces as error:
        raise Refusal(error.code, error.message, 413 if error.code == "too_large" else 400) from None


def refuse(request: HttpRequest, refusal: Refusal) -> HttpResponse:
    """The refusal as OTLP's `Status` message, in the encoding of the request."""
    response = _answer(request, Status(message=f"{refusal.code}: {refusal.message}"), refusal.status)
    for name, value in refusal.headers.items():
        response[name] = value
    if refusal.status == 405:
        response["Allow"] = "POST"
    return response


def _answer(request: HttpRequest, message: Message, status: int = 200) -> HttpResponse:
    if request.content_type == PROTOBUF:
        return HttpResponse(message.SerializeToString(), PROTOBUF, status)
    return HttpResponse(MessageToJson(message, indent=None), JSON, status)
