"""Writes a trial's conversation so far as the messages that `chat` hands to the agent."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from portal.traces.run import Message
from replays.engine.model_proxy.divergence import conversation_parts
from replays.engine.trial_server.log import Event, TrialLog

ChatMessage = dict[str, Any]

_REJECTED = "The person did not approve this call."


class ShownResults:
    """What the agent told its model about each call. Nothing else shows a call that a guard refused."""

    def __init__(self, log: TrialLog) -> None:
        self._log = log
        # By the position of the `model_call` event, and the call's place in its answer.
        self.texts: dict[int, dict[int, str]] = {}

    def note_request(self, messages: list[Message]) -> None:
        results = [(part.answers, part.text) for part in conversation_parts(messages) if part.answers]
        for position, event in reversed(list(enumerate(self._log.events))):
            if event["kind"] == "message":
                return
            requests = event["answer"]["requests"] if event["kind"] == "model_call" else []
            # From the last one back, since a model may ask for the same call again.
            for place, request in reversed(list(enumerate(requests))):
                wanted = (request["name"], request["arguments"])
                same = [at for at, (call, _) in enumerate(results) if (call.name, call.arguments) == wanted]
                if same and (text := results.pop(same[-1])[1]) is not None:
                    self.texts.setdefault(position, {}).setdefault(place, text)


def chat_history(
    events: Sequence[Event], user_id: str | None, *, tool_calls: bool, shown: ShownResults | None = None
) -> list[ChatMessage]:
    """Tool calls have the shape of OpenAI's Chat Completions, which most frameworks read."""
    messages: list[ChatMessage] = []
    # The model's latest answer that asked for tools, and the calls that have followed it.
    answer: dict[str, Any] = {}
    calls: dict[str, Event] = {}
    texts = shown.texts if shown and tool_calls else {}
    for position, event in enumerate(events):
        is_message = event["kind"] == "message"
        asks = event["kind"] == "model_call" and event["answer"]["requests"]
        if is_message or asks:
            messages += _step(answer, calls)
            answer = (
                event["answer"] | {"position": position, "shown": texts.get(position, {})} if asks else {}
            )
            calls = {}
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
    left, reached = dict(calls), {}
    asked: dict[str, Event] = {}
    requests = list(enumerate(answer.get("requests", ())))
    for place, request in requests:
        if call_id := next((call_id for call_id, call in left.items() if _answers(call, request)), None):
            # The model's own arguments lack the defaults that the function filled in.
            reached[place] = call_id, left.pop(call_id) | {"arguments": request["arguments"]}
    for place, request in requests:
        if place in reached:
            asked.update([reached[place]])
        # A call of the same tool that is left over is this one, with arguments that the agent changed.
        elif place in answer["shown"] and all(call["tool"] != request["name"] for call in left.values()):
            told = {"arguments": request["arguments"], "result": answer["shown"][place], "error": None}
            asked[f"call_{answer['position']}_{place}"] = {"tool": request["name"], **told}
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
