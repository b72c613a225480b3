"""Writes a trial's conversation so far as the messages that `chat` hands to the agent."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from replays.engine.trial_server.log import Event

ChatMessage = dict[str, Any]

_REJECTED = "The person did not approve this call."


def chat_history(events: Sequence[Event], user_id: str | None, *, tool_calls: bool) -> list[ChatMessage]:
    """Tool calls have the shape of OpenAI's Chat Completions, which most frameworks read."""
    messages: list[ChatMessage] = []
    # The model's latest answer that asked for tools, and the calls that have followed it.
    answer: dict[str, Any] = {}
    calls: dict[str, Event] = {}
    for position, event in enumerate(events):
        is_message = event["kind"] == "message"
        asks = event["kind"] == "model_call" and event["answer"]["requests"]
        if is_message or asks:
            messages += _step(answer, calls)
            answer, calls = event["answer"] if asks else {}, {}
        if is_message:
            user = user_id if event["role"] == "user" else None
            messages.append({"role": event["role"], "content": event["content"], "user": user})
        elif tool_calls and event["kind"] == "tool_call":
            calls[f"call_{position}"] = event
        elif tool_calls and event["kind"] == "pause":
            for number, call in enumerate(event["calls"]):
                if call["approved"] is False:
                    calls[f"call_{position}_{number}"] = call | {"result": _REJECTED, "error": None}
    return messages


def _step(answer: dict[str, Any], calls: dict[str, Event]) -> Iterator[ChatMessage]:
    """The calls that a model asked for together stay together. Any other call is a step of its own."""
    left, asked = dict(calls), {}
    for request in answer.get("requests", ()):
        if call_id := next((call_id for call_id, call in left.items() if _answers(call, request)), None):
            # The model's own arguments lack the defaults that the function filled in.
            asked[call_id] = left.pop(call_id) | {"arguments": request["arguments"]}
    if asked:
        yield from _calls_and_results(answer["content"] or "", asked)
    for call_id, call in left.items():
        yield from _calls_and_results("", {call_id: call})


def _answers(call: Event, request: dict[str, Any]) -> bool:
    given = request["arguments"]
    return (
        call["tool"] == request["name"]
        and isinstance(given, dict)
        and all(call["arguments"].get(name) == value for name, value in given.items())
    )


def _calls_and_results(text: str, calls: dict[str, Event]) -> Iterator[ChatMessage]:
    requests = [
        {
            "id": call_id,
            "type": "function",
            "function": {"name": call["tool"], "arguments": _text(call["arguments"])},
        }
        for call_id, call in calls.items()
    ]
    yield {"role": "assistant", "content": text, "user": None, "tool_calls": requests}
    for call_id, call in calls.items():
        content = _text(call["result"]) if call["error"] is None else f"Error: {call['error']}"
        yield {
            "role": "tool",
            "content": content,
            "user": None,
            "tool_call_id": call_id,
            "name": call["tool"],
        }


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
