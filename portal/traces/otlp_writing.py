"""Protobuf to OTLP/JSON, as a collector's file exporter writes it."""

import base64
import json

from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


def json_line(protobuf: bytes) -> str:
    document = MessageToDict(ExportTraceServiceRequest.FromString(protobuf), use_integers_for_enums=True)
    scopes = (scope for group in document["resourceSpans"] for scope in group["scopeSpans"])
    for span in (span for scope in scopes for span in scope["spans"]):
        for holder in (span, *span.get("links", ())):
            # OTLP departs from protobuf's JSON here.
            for key in holder.keys() & {"traceId", "spanId", "parentSpanId"}:
                holder[key] = base64.b64decode(holder[key]).hex()
    return json.dumps(document, separators=(",", ":")) + "\n"
