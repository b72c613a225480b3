"""Converts a trial's events to OTLP spans, so that it is read, scored and stored like any other trace."""

import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any
from uuid import uuid4

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from portal.traces.build import build_run
from portal.traces.containers.base import span_request
from portal.traces.dialects.chat_transcript import MESSAGES
from portal.traces.fragments import read_spans
from portal.traces.run import Run
from replays.engine.trial_server.log import Event

_ROOT = "f" * 16


def step_id(position: int) -> str:
    return f"{position + 1:016x}"


def turns_as_runs(events: Sequence[Event], user_id: str | None) -> list[Run]:
    """Builds one run for each turn, as production's traces have them."""
    runs = []
    for _, turn in groupby((event for event in events if event["turn"]), key=lambda event: event["turn"]):
        run_id = uuid4().hex
        request = as_trace(list(turn), run_id, "Trial", {"user.id": user_id})
        runs.append(build_run(run_id, read_spans(request.SerializeToString())))
    return runs


def as_trace(
    events: Sequence[Event], trace_id: str, name: str, attributes: Mapping[str, Any]
) -> ExportTraceServiceRequest:
    events = list(map(_as_call, events))
    crash = next((event["message"] for event in events if event["kind"] == "crash"), None)

    def span(span_id: str, name: str, start: int, end: int, error: Any, fields: Mapping[str, Any]) -> Any:
        return span_request(
            trace_id=trace_id,
            span_id=span_id,
            parent_id=None if span_id == _ROOT else _ROOT,
            name=name,
            start=start,
            end=end,
            attributes=fields,
            status="ok" if error is None else "error",
            message=error,
        )

    whole = {**attributes, MESSAGES: json.dumps(list(_messages(events)))}
    times = [event["time_ns"] for event in events] or [0]
    request: ExportTraceServiceRequest = span(_ROOT, name, min(times), max(times), crash, whole)
    for position, event in enumerate(events):
        if event["kind"] in _STEPS:
            title, fields = _STEPS[event["kind"]](event, position)
            start = event["time_ns"] - int((event.get("duration_ms") or 0) * 1e6)
            request.MergeFrom(
                span(step_id(position), title, start, event["time_ns"], event.get("error"), fields)
            )
    return request


def _as_call(event: Event) -> Event:
    """An unanswered call still counts as a call. Its error is dropped, since the tool did not raise it."""
    if event["kind"] != "unanswered_call":
        return event
    return event | {"kind": "tool_call", "source": "unanswered", "result": None, "error": None}


def _tool_step(event: Event, position: int) -> tuple[str, dict[str, Any]]:
    return event["tool"], {
        "openinference.span.kind": "TOOL",
        "tool.name": event["tool"],
        "tool.id": f"call_{position}",
        "input.value": json.dumps(event["arguments"]),
        "output.value": _text(event["result"]),
        "replay.source": event["source"],
        "replay.effect": event["effect"],
    }


def _model_step(event: Event, _: int) -> tuple[str, dict[str, Any]]:
    return f"Model call ({event['source']})", {
        "openinference.span.kind": "LLM",
        "llm.model_name": event.get("model"),
        "llm.token_count.prompt": event.get("input_tokens"),
        "llm.token_count.completion": event.get("output_tokens"),
        "llm.token_count.prompt_details.cache_read": event.get("cached_tokens"),
        "llm.token_count.prompt_details.cache_write": event.get("cache_write_tokens"),
        "llm.token_count.completion_details.reasoning": event.get("thinking_tokens"),
        "llm.cost.total": event.get("cost_usd"),
        "replay.source": event["source"],
    }


_STEPS = {"tool_call": _tool_step, "model_call": _model_step}


def _messages(events: Sequence[Event]) -> Iterator[dict[str, Any]]:
    if system := next(filter(None, (event.get("system") for event in events)), None):
        yield {"role": "system", "content": system}
    for position, event in enumerate(events):
        if event["kind"] == "message":
            yield {"role": event["role"], "content": event["content"]}
        elif event["kind"] == "tool_call":
            function = {"name": event["tool"], "arguments": json.dumps(event["arguments"])}
            request = {"id": f"call_{position}", "type": "function", "function": function}
            yield {"role": "assistant", "content": None, "tool_calls": [request]}
            content = event["error"] or _text(event["result"]) or ""
            yield {"role": "tool", "tool_call_id": request["id"], "content": content}


def _text(result: Any) -> str | None:
    return result if result is None or isinstance(result, str) else json.dumps(result, ensure_ascii=False)
