"""tau-bench's transcripts as OpenInference spans: a trace for each, whose model calls carry the history."""

import gzip
import json
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from benchmarks.otlp_load import MS, Attributes, flatten, key_values

FILE = "gpt-4o-airline.json.gz"
SECONDS_A_RUN = 120
Message = dict[str, Any]


def tau_spans(folder: Path, runs: int, end: int) -> Iterator[Span]:
    transcripts = json.loads(gzip.decompress((folder / FILE).read_bytes()))[:runs]
    rng = random.Random(0)
    for number, transcript in enumerate(transcripts):
        start = end - (len(transcripts) - number) * SECONDS_A_RUN
        session = f"task-{transcript['task_id']}-trial-{transcript['trial']}"
        yield from _trace(rng, transcript["traj"], session, start * 1000 * MS)


def _trace(rng: random.Random, messages: list[Message], session: str, start: int) -> Iterator[Span]:
    """The transcripts record no times, so the durations are made up."""
    trace_id, root_id, clock = rng.randbytes(16), rng.randbytes(8), start
    for name, kind, attributes in _steps(messages):
        root = kind == "AGENT"
        began, clock = start if root else clock, clock + rng.randint(20, 1500) * MS
        yield Span(
            trace_id=trace_id,
            span_id=root_id if root else rng.randbytes(8),
            parent_span_id=b"" if root else root_id,
            name=name,
            kind=Span.SPAN_KIND_INTERNAL,
            start_time_unix_nano=began,
            end_time_unix_nano=clock,
            attributes=key_values({"openinference.span.kind": kind, "session.id": session, **attributes}),
            status=Status(code=Status.STATUS_CODE_OK),
        )


def _steps(messages: list[Message]) -> Iterator[tuple[str, str, Attributes]]:
    history: list[Attributes] = []
    # A transcript may use a call's id again, so the latest call with that id counts.
    arguments: dict[str, str] = {}
    for message in messages:
        flat = _flat(message)
        if message["role"] == "assistant":
            arguments |= {call["id"]: call["function"]["arguments"] for call in _calls(message)}
            said = flatten("llm.input_messages", history) | flatten("llm.output_messages", [flat])
            yield "ChatCompletion", "LLM", {"llm.provider": "openai", "llm.model_name": "gpt-4o", **said}
        elif message["role"] == "tool":
            call: Attributes = {
                "tool.name": message["name"],
                "tool.id": message["tool_call_id"],
                "input.value": arguments[message["tool_call_id"]],
                "input.mime_type": "application/json",
                "output.value": message["content"],
            }
            yield message["name"], "TOOL", call
        history.append(flat)
    question = next(each["content"] for each in messages if each["role"] == "user")
    answer = next(
        each["content"] for each in messages[::-1] if each["role"] == "assistant" and each["content"]
    )
    yield "airline_agent", "AGENT", {"agent.name": "airline", "input.value": question, "output.value": answer}


def _calls(message: Message) -> list[Message]:
    return message.get("tool_calls") or []


def _flat(message: Message) -> Attributes:
    flat: Attributes = {key: message[key] for key in ("role", "content", "tool_call_id") if message.get(key)}
    for number, call in enumerate(_calls(message)):
        flat[f"tool_calls.{number}.tool_call.id"] = call["id"]
        flat[f"tool_calls.{number}.tool_call.function.name"] = call["function"]["name"]
        flat[f"tool_calls.{number}.tool_call.function.arguments"] = call["function"]["arguments"]
    return flat
