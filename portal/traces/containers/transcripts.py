"""Converts a chat transcript to one OTLP span, with no times, that holds the whole conversation."""

import hashlib
import json
from typing import Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from portal.traces.containers.base import attribute_pairs
from portal.traces.dialects.chat_transcript import MESSAGES, SYSTEM, TOOLS
from portal.traces.otlp import too_deep
from portal.traces.payloads import read_chat
from portal.traces.values import mapping, objects, structured

SPAN_NAME = "transcript"


def is_transcript(record: Any, messages_key: str) -> bool:
    messages = (said for item in objects(_messages(record, messages_key)) for said in read_chat([item]))
    return any(said.text or said.requests or said.images for said in messages)


def transcript_request(record: Any, messages_key: str) -> ExportTraceServiceRequest:
    """Converts a record that `is_transcript` accepts. Equal records get the same run id."""
    fields = mapping(record)
    parts = {MESSAGES: _messages(record, messages_key), SYSTEM: fields.get("system")}
    parts[TOOLS] = fields.get("tools") or fields.get("functions")
    try:
        digest = hashlib.sha256(json.dumps(record, sort_keys=True).encode()).digest()
        attributes: dict[str, Any] = {
            key: json.dumps(part, ensure_ascii=False) for key, part in parts.items() if part
        }
    except RecursionError as error:
        raise too_deep() from error
    for key, value in fields.items():
        if key not in (messages_key, "system") and isinstance(value, str | int | float):
            attributes[f"metadata.{key}"] = value
    users = map(fields.get, ("user.id", "user_id", "user"))
    if user := next((each for each in users if isinstance(each, str | int)), None):
        attributes["user.id"] = str(user)

    request = ExportTraceServiceRequest()
    spans = request.resource_spans.add().scope_spans.add().spans
    spans.add(
        trace_id=digest[:16], span_id=digest[16:24], name=SPAN_NAME, attributes=attribute_pairs(attributes)
    )
    return request


def _messages(record: Any, messages_key: str) -> Any:
    # Tables often keep the list as JSON text in one cell.
    return structured(record.get(messages_key)) if isinstance(record, dict) else record
