"""A recorded answer, written as OpenAI's two APIs would send it."""

import json
import time
from collections.abc import Iterator
from typing import Any

from portal.gateway.documents import member
from portal.traces.run import ToolRequest
from replays.engine.answers.asking import Document, ModelRequest
from replays.engine.answers.recording import ModelAnswer
from replays.engine.world.server import ServiceResponse, json_response

# In every id made here, so that none is ever sent to a provider.
RECORDED_ID_MARK = "_recorded_"

_EVENTS = {"Content-Type": "text/event-stream"}
# Nothing was spent. Agents read these figures without asking whether they are there.
_CHAT_USAGE = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}
_RESPONSES_USAGE = {
    "input_tokens": 0,
    "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
    "output_tokens": 0,
    "output_tokens_details": {"reasoning_tokens": 0},
    "total_tokens": 0,
}


def chat_completion_response(asked: ModelRequest, answer: ModelAnswer, number: int) -> ServiceResponse:
    head = {"id": f"chatcmpl{RECORDED_ID_MARK}{number}", "created": int(time.time()), "model": asked.model}
    message: Document = {"role": "assistant", "content": answer.content}
    calls = [
        {"id": call.call_id, "type": "function", "function": _function(call)} for call in answer.requests
    ]
    finish = "stop"
    if calls and asked.body.get("functions"):
        message[finish := "function_call"] = calls[0]["function"]
    elif calls:
        message[finish := "tool_calls"] = calls
    if not asked.streamed:
        choice = {"index": 0, "message": message, "finish_reason": finish}
        return json_response({**head, "object": "chat.completion", "choices": [choice], "usage": _CHAT_USAGE})
    if finish == "tool_calls":
        message[finish] = [{"index": index, **call} for index, call in enumerate(calls)]
    chunks: list[Document] = [
        {"choices": [{"index": 0, "delta": message, "finish_reason": None}]},
        {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]},
    ]
    if member(asked.body, "stream_options", "include_usage"):
        chunks.append({"choices": [], "usage": _CHAT_USAGE})
    lines = [json.dumps({**head, "object": "chat.completion.chunk", **chunk}) for chunk in chunks]
    return ServiceResponse("".join(f"data: {line}\n\n" for line in [*lines, "[DONE]"]).encode(), 200, _EVENTS)


def responses_api_document(asked: ModelRequest, answer: ModelAnswer, number: int) -> Document:
    output: list[Document] = []
    if answer.content is not None:
        text = {"type": "output_text", "text": answer.content, "annotations": [], "logprobs": []}
        output.append(
            {
                "type": "message",
                "id": f"msg{RECORDED_ID_MARK}{number}",
                "role": "assistant",
                "content": [text],
            }
        )
    for index, call in enumerate(answer.requests):
        item = {
            "type": "function_call",
            "id": f"fc{RECORDED_ID_MARK}{number}_{index}",
            "call_id": call.call_id,
        }
        output.append({**item, **_function(call)})
    echoed = {"tools": [], "tool_choice": "auto", "parallel_tool_calls": True, "previous_response_id": None}
    return {
        "id": f"resp{RECORDED_ID_MARK}{number}",
        "object": "response",
        "created_at": int(time.time()),
        "status": "completed",
        "model": asked.model,
        "output": [{**item, "status": "completed"} for item in output],
        "usage": _RESPONSES_USAGE,
        **{
            key: default if asked.body.get(key) is None else asked.body[key]
            for key, default in echoed.items()
        },
    }


def responses_api_response(asked: ModelRequest, document: Document) -> ServiceResponse:
    if not asked.streamed:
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
    # Text is what the model wrote when it wrote no JSON object.
    given = call.arguments
    text = given if isinstance(given, str) else json.dumps(given, ensure_ascii=False)
    return {"name": call.name, "arguments": text}
