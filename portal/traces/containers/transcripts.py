"""Converts a chat transcript to one OTLP span, with no times, that holds the whole conversation."""

import hashlib
import json
from typing import Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue

from portal.traces.dialects.chat_transcript import MESSAGES, SYSTEM, TOOLS
from portal.traces.otlp import too_deep
from portal.traces.payloads import read_chat
from portal.traces.values import structured, without_surrogates

SPAN_NAME = "transcript"


def is_transcript(record: Any, messages_key: str) -> bool:
    messages = _messages(record, messages_key)
    return isinstance(messages, list) and any(_is_message(item) for item in messages)


def transcript_request(record: Any, messages_key: str) -> ExportTraceServiceRequest:
    """Converts a record that `is_transcript` accepts. Equal records get the same run id."""
    fields = record if isinstance(record, dict) else {}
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
    if user := next(
        (fields[key] for key in ("user.id", "user_id", "user") if isinstance(fields.get(key), str | int)),
        None,
    ):
        attributes["user.id"] = str(user)

    request = ExportTraceServiceRequest()
    spans = request.resource_spans.add().scope_spans.add().spans
    span = spans.add(trace_id=digest[:16], span_id=digest[16:24], name=SPAN_NAME)
    for key, value in attributes.items():
        span.attributes.add(key=without_surrogates(key), value=_scalar(value))
    return request


def _messages(record: Any, messages_key: str) -> Any:
    # Tables often keep the list as JSON text in one cell.
    return structured(record.get(messages_key)) if isinstance(record, dict) else record


def _is_message(item: Any) -> bool:
    return isinstance(item, dict) and any(
        said.text or said.requests or said.images for said in read_chat([item])
    )


def _scalar(value: str | float) -> AnyValue:
    if isinstance(value, bool):
        return AnyValue(bool_value=value)
    if isinstance(value, float):
        return AnyValue(double_value=value)
    if isinstance(value, int) and abs(value) < 2**63:
        return AnyValue(int_value=value)
    return AnyValue(string_value=without_surrogates(str(value)))
