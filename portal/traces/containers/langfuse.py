"""Converts a Langfuse export to spans with the attributes that Langfuse's own SDKs send."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from portal.traces.containers.base import Container, nanoseconds, span_request
from portal.traces.values import first_of, mapping, objects, structured

_ANNOTATORS = {"ANNOTATION": "HUMAN", "EVAL": "LLM"}
# Where Langfuse files the parts of an OTLP span.
_FROM_OTLP = ("attributes", "resourceAttributes", "scope")


class LangfuseExport(Container):
    name = "Langfuse"

    @staticmethod
    def recognises(record: dict[str, Any]) -> bool:
        if isinstance(record.get("observations"), list):
            return "id" in mapping(record.get("trace", record))
        return {"id", "traceId", "type", "startTime"} <= record.keys()

    @staticmethod
    def read(record: dict[str, Any]) -> Iterator[ExportTraceServiceRequest]:
        if "observations" not in record:
            yield _span(record["traceId"], record, _identity(record))
            return
        trace = record.get("trace", record)
        observations = objects(record["observations"]) or objects(trace.get("observations"))
        if not observations:
            if record["observations"]:
                raise ValueError("only the ids of its observations")
            observations = [trace | {"type": "SPAN", "startTime": trace.get("timestamp")}]
        ids = {each.get("id") for each in observations}
        root = min(
            observations,
            key=lambda each: (each.get("parentObservationId") in ids, nanoseconds(each.get("startTime"))),
        )
        for each in observations:
            yield _span(trace["id"], each, _of_the_trace(trace, record) if each is root else {})


def _span(trace_id: Any, observation: dict[str, Any], more: dict[str, Any]) -> ExportTraceServiceRequest:
    metadata = mapping(structured(observation.get("metadata")))
    own = _own(more.get("metadata")) | _own(metadata)
    usage = _usage(observation)
    fields = {
        "type": str(observation.get("type") or "span").lower(),
        "input": observation.get("input"),
        "output": observation.get("output"),
        "model.name": first_of(observation, "model", "providedModelName"),
        "model.parameters": observation.get("modelParameters") or None,
        "usage_details": usage or None,
        "level": observation.get("level"),
        "status_message": observation.get("statusMessage"),
    }
    attributes: dict[str, Any] = {
        f"langfuse.observation.{name}": _as_sent(value) for name, value in fields.items()
    }
    attributes |= more | {"metadata": own or None}
    original = _tools(observation.get("toolDefinitions")) | mapping(structured(metadata.get("attributes")))
    failed = observation.get("level") == "ERROR"
    return span_request(
        trace_id=trace_id,
        span_id=observation.get("id"),
        parent_id=observation.get("parentObservationId"),
        name=observation.get("name"),
        start=observation.get("startTime"),
        # An event is a moment, so it has no end of its own.
        end=observation.get("startTime" if fields["type"] == "event" else "endTime"),
        attributes=original | {key: value for key, value in attributes.items() if value is not None},
        status="error" if failed else None,
        message=observation.get("statusMessage") if failed else None,
        resource=mapping(structured(metadata.get("resourceAttributes"))),
        scope=metadata.get("scope"),
    )


def _identity(record: dict[str, Any]) -> dict[str, Any]:
    return {"session.id": record.get("sessionId"), "user.id": record.get("userId")}


def _of_the_trace(trace: dict[str, Any], record: dict[str, Any]) -> dict[str, Any]:
    attributes = _identity(trace) | {"metadata": trace.get("metadata")}
    for name in ("name", "input", "output"):
        attributes[f"langfuse.trace.{name}"] = _as_sent(_decoded(trace.get(name)))
    attributes["langfuse.trace.tags"] = trace.get("tags") or None
    for index, score in enumerate(objects(trace.get("scores") or record.get("scores"))):
        fields = {
            "name": score.get("name"),
            # A category's number is only its position in a list.
            "score": None if score.get("dataType") == "CATEGORICAL" else score.get("value"),
            "label": score.get("stringValue") or None,
            "explanation": score.get("comment"),
            # A score from the API may be a person's or a program's.
            "annotator_kind": _ANNOTATORS.get(score.get("source", "")),
        }
        attributes |= {
            f"trace.annotations.{index}.annotation.{name}": value for name, value in fields.items()
        }
    return attributes


def _own(metadata: Any) -> dict[str, Any]:
    return {key: value for key, value in mapping(structured(metadata)).items() if key not in _FROM_OTLP}


def _usage(observation: dict[str, Any]) -> dict[str, Any]:
    if details := mapping(structured(observation.get("usageDetails"))):
        return details
    # Older releases have only `usage`, with zeros for what was not recorded.
    usage = mapping(observation.get("usage"))
    in_tokens = usage.get("unit") in (None, "TOKENS")
    return {name: usage[name] for name in ("input", "output", "total") if in_tokens and usage.get(name)}


def _tools(definitions: Any) -> dict[str, Any]:
    tools = []
    for name, definition in mapping(structured(definitions)).items():
        fields = {key: structured(value) for key, value in mapping(structured(definition)).items()}
        tools.append({"type": "function", "name": name} | fields)
    return {"gen_ai.tool.definitions": tools or None}


def _decoded(value: Any) -> Any:
    """The download encodes a trace's input and output once more than an observation's."""
    if isinstance(value, str) and value.startswith('"'):
        with suppress(ValueError):
            return json.loads(value)
    return value


def _as_sent(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else json.dumps(value, ensure_ascii=False)
