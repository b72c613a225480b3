"""Picks the recorded answer for each model request of a trial, and formats it as the provider would."""

import json
import time
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

from portal.gateway.replies import member
from portal.traces.run import ToolRequest
from replays.engine.model_proxy.divergence import RequestDifference, extra_call_difference, find_difference
from replays.engine.model_proxy.openai_api import (
    RECORDED_ID_MARK,
    Document,
    ModelOutput,
    ModelRequest,
    offered_names,
    system_prompt_in,
)
from replays.engine.model_proxy.recording import RecordedCall, Recording
from replays.engine.trial_server.http import ServiceResponse, json_response
from replays.engine.trial_server.log import Fault, TrialLog

_OR_LIVE = "Replay this scene with model answers set to recorded-then-live or live."

_EVENTS = {"Content-Type": "text/event-stream"}
# A recorded answer costs nothing, but agents read these figures without checking that they exist.
_CHAT_USAGE = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}
_RESPONSES_USAGE = {
    "input_tokens": 0,
    "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
    "output_tokens": 0,
    "output_tokens_details": {"reasoning_tokens": 0},
    "total_tokens": 0,
}


class RecordingEnded(Exception):
    """Production's recording stops at this request too, without a final answer."""


class Playback:
    """One trial's position in the recording. Hold the log's lock while using it."""

    def __init__(self, log: TrialLog, recording: Recording, *, then_live: bool) -> None:
        self._log, self._recording, self._then_live = log, recording, then_live
        self._requests: Counter[int] = Counter()
        self._positions: Counter[int] = Counter()
        self._nested_served: set[int] = set()
        self._call_ids: set[str] = set()
        self._diverged = self._gone_live = False

    def answer(self, model_request: ModelRequest, unwrapped_writes: Collection[str]) -> ModelOutput | None:
        """Returns None when the real model should answer. Raises Fault or RecordingEnded."""
        if self._gone_live:
            return None
        turn = self._log.turn
        self._requests[turn] += 1
        call, differs = self._match(model_request)
        # A model cannot call a tool that the agent no longer offers, so leave out production's call of it.
        while call and call.answer and (removed := _removed(call, model_request, unwrapped_writes)):
            differs = differs or _no_longer_offered(removed)
            if kept := [request for request in call.answer.requests if request.name not in removed]:
                call = replace(call, answer=ModelOutput(call.answer.content, kept))
            else:
                call, _ = self._match(model_request)
        if differs and not self._diverged:
            self._diverged = True
            self._log.add("divergence", call=self._requests[turn], summary=differs.summary, diff=differs.diff)
        leaving = self._diverged and self._then_live
        if call and call.is_the_end and not leaving:
            raise RecordingEnded
        if call and call.answer and not leaving:
            return self._with_distinct_ids(call.answer)
        if self._then_live:
            self._gone_live = True
            return None
        place = f"model call {self._requests[turn]} of turn {turn}"
        if call:
            message = f"Production's trace does not hold the whole answer to {place}."
            raise Fault("replay", "model_answer_not_recorded", f"{message} {_OR_LIVE}")
        message = f"The agent made {place}, which production's trace does not have."
        raise Fault("replay", "recording_exhausted", f"{message} {_OR_LIVE}")

    def _match(self, model_request: ModelRequest) -> tuple[RecordedCall | None, RequestDifference | None]:
        number = self._log.turn
        turn, position = self._recording.turn(number), self._positions[number]
        raised = {
            event["tool"]
            for event in self._log.of_kind("tool_call")
            if event["turn"] == number and event["source"] == "replayed" and event.get("error") is not None
        }
        call = turn.calls[position] if position < len(turn.calls) else None
        differs = (
            find_difference(call, model_request, raised)
            if call
            else extra_call_difference(model_request, position)
        )
        for nested in turn.nested_calls if differs else ():
            if id(nested) not in self._nested_served and _matches_nested_call(nested, model_request):
                self._nested_served.add(id(nested))
                return nested, None
        self._positions[number] += 1
        return call, differs

    def _with_distinct_ids(self, answer: ModelOutput) -> ModelOutput:
        """Some recordings have no tool call ids or use one twice, which frameworks mistake for a repeat."""
        requests = []
        for request in answer.requests:
            usable = request.call_id not in self._call_ids and request.call_id
            call_id = usable or f"call{RECORDED_ID_MARK}{len(self._call_ids)}"
            self._call_ids.add(call_id)
            requests.append(replace(request, call_id=call_id))
        return ModelOutput(answer.content, requests)


def _removed(call: RecordedCall, model_request: ModelRequest, unwrapped_writes: Collection[str]) -> list[str]:
    offered = offered_names(model_request.body)
    # A stored prompt brings tools that we cannot see. If neither side lists tools, nothing shows a removal.
    if model_request.body.get("prompt") or not (offered or call.tools):
        return []
    wanted = dict.fromkeys(request.name for request in (call.answer.requests if call.answer else ()))
    return [name for name in wanted if name in unwrapped_writes and name not in offered]


def _no_longer_offered(names: list[str]) -> RequestDifference:
    summary = f"The agent no longer offers {', '.join(names)}, which production's model called."
    return RequestDifference(
        summary, "\n".join(["--- production", "+++ trial", *(f"-the tool {n}" for n in names)])
    )


def _matches_nested_call(nested: RecordedCall, model_request: ModelRequest) -> bool:
    """Both must have a system prompt or lack one, or the agent's own changed call could match."""
    same_kind = bool(system_prompt_in(nested.messages)) == bool(model_request.system)
    return bool(nested.messages) and same_kind and not find_difference(nested, model_request, ())


def chat_completion_response(
    model_request: ModelRequest, answer: ModelOutput, number: int
) -> ServiceResponse:
    head = {
        "id": f"chatcmpl{RECORDED_ID_MARK}{number}",
        "created": int(time.time()),
        "model": model_request.model,
    }
    message: Document = {"role": "assistant", "content": answer.content}
    calls = [
        {"id": call.call_id, "type": "function", "function": _function(call)} for call in answer.requests
    ]
    finish = "stop"
    if calls and model_request.body.get("functions"):
        message[finish := "function_call"] = calls[0]["function"]
    elif calls:
        message[finish := "tool_calls"] = calls
    if not model_request.streamed:
        choice = {"index": 0, "message": message, "finish_reason": finish}
        return json_response({**head, "object": "chat.completion", "choices": [choice], "usage": _CHAT_USAGE})
    if finish == "tool_calls":
        message[finish] = [{"index": index, **call} for index, call in enumerate(calls)]
    chunks: list[Document] = [
        {"choices": [{"index": 0, "delta": message, "finish_reason": None}]},
        {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]},
    ]
    if member(model_request.body, "stream_options", "include_usage"):
        chunks.append({"choices": [], "usage": _CHAT_USAGE})
    lines = [json.dumps({**head, "object": "chat.completion.chunk", **chunk}) for chunk in chunks]
    return ServiceResponse("".join(f"data: {line}\n\n" for line in [*lines, "[DONE]"]).encode(), 200, _EVENTS)


def responses_api_document(model_request: ModelRequest, answer: ModelOutput, number: int) -> Document:
    output: list[Document] = []
    if answer.content is not None:
        text = {"type": "output_text", "text": answer.content, "annotations": [], "logprobs": []}
        item_id = f"msg{RECORDED_ID_MARK}{number}"
        output.append({"type": "message", "id": item_id, "role": "assistant", "content": [text]})
    for index, call in enumerate(answer.requests):
        item_id = f"fc{RECORDED_ID_MARK}{number}_{index}"
        output.append({"type": "function_call", "id": item_id, "call_id": call.call_id, **_function(call)})
    echoed = {"tools": [], "tool_choice": "auto", "parallel_tool_calls": True, "previous_response_id": None}
    return {
        "id": f"resp{RECORDED_ID_MARK}{number}",
        "object": "response",
        "created_at": int(time.time()),
        "status": "completed",
        "model": model_request.model,
        "output": [{**item, "status": "completed"} for item in output],
        "usage": _RESPONSES_USAGE,
        **{
            key: default if model_request.body.get(key) is None else model_request.body[key]
            for key, default in echoed.items()
        },
    }


def responses_api_response(model_request: ModelRequest, document: Document) -> ServiceResponse:
    if not model_request.streamed:
        return json_response(document)
    events = (
        f"event: response.{name}\n"
        f"data: {json.dumps({'type': f'response.{name}', 'sequence_number': number, **fields})}\n\n"
        for number, (name, fields) in enumerate(_events(document))
    )
    return ServiceResponse("".join(events).encode(), 200, _EVENTS)


def _events(document: Document) -> Iterator[tuple[str, Document]]:
    begun: Document = {**document, "status": "in_progress", "output": [], "usage": None}
    yield "created", {"response": begun}
    yield "in_progress", {"response": begun}
    for index, item in enumerate(document["output"]):
        place = {"output_index": index, "item_id": item["id"]}
        empty: Document = {"content": []} if item["type"] == "message" else {"arguments": ""}
        yield "output_item.added", {"output_index": index, "item": {**item, **empty, "status": "in_progress"}}
        if item["type"] == "message":
            part, place = item["content"][0], {**place, "content_index": 0}
            yield "content_part.added", {**place, "part": {**part, "text": ""}}
            yield "output_text.delta", {**place, "delta": part["text"], "logprobs": []}
            yield "output_text.done", {**place, "text": part["text"], "logprobs": []}
            yield "content_part.done", {**place, "part": part}
        else:
            yield "function_call_arguments.delta", {**place, "delta": item["arguments"]}
            yield (
                "function_call_arguments.done",
                {**place, "name": item["name"], "arguments": item["arguments"]},
            )
        yield "output_item.done", {"output_index": index, "item": item}
    yield "completed", {"response": document}


def _function(call: ToolRequest) -> dict[str, Any]:
    # The arguments are text when the model did not write a JSON object.
    given = call.arguments
    text = given if isinstance(given, str) else json.dumps(given, ensure_ascii=False)
    return {"name": call.name, "arguments": text}
