"""OpenAI's Responses API, in which a request can refer to earlier responses by their ids."""

import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from portal.gateway.replies import member
from replays.engine.model_proxy.apis import sse
from replays.engine.model_proxy.apis.interface import (
    RECORDED_ID_MARK,
    Document,
    LiveBody,
    ModelApi,
    ModelOutput,
    ModelRequest,
    ModelResponse,
    arguments_text,
    objects,
    output_of,
    positive_int,
    required_list,
    user_parts,
    with_system,
)
from replays.engine.model_proxy.apis.openai_shared import OpenAiResponse, functions_in, tool_names
from replays.engine.trial_server.http import AgentRequest, ServiceResponse, json_object, json_response

_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed", "error")
_USAGE = {
    "input_tokens": 0,
    "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
    "output_tokens": 0,
    "output_tokens_details": {"reasoning_tokens": 0},
    "total_tokens": 0,
}


class ResponsesResponse(OpenAiResponse):
    def __init__(self) -> None:
        super().__init__()
        self.finished: Document | None = None

    @property
    def answer(self) -> ModelOutput:
        return output_of(objects(member(self.finished, "output")))

    def read_body(self, body: bytes) -> None:
        self._read_usage(body)
        self._read(json_object(body))

    def read_event(self, event: bytes) -> bool:
        document = json_object(data := sse.data_of(event))
        if data == b"[DONE]" or document.get("type") in _LAST_EVENTS:
            self.is_whole = self.is_over = True
        self._read_error(document, event)
        if self.is_over and isinstance(response := document.get("response"), dict):
            self._read_usage(data, "response")
            self._read(response)
        return False

    def _read(self, response: Document) -> None:
        self._read_error(response)
        if "output" not in response:
            return
        self.finished, self.has_answer = response, True
        has_other = any(
            item.get("type") not in ("message", "reasoning") for item in objects(response["output"])
        )
        self._has_other = has_other or response.get("status") in ("queued", "in_progress")
        if member(response, "incomplete_details", "reason") == "content_filter":
            self.stopped_by = "filter"
        elif response.get("status") == "incomplete":
            self.stopped_by = "limit"


@dataclass(frozen=True, slots=True)
class _StoredResponse:
    items: list[Any]
    # The most input tokens that a request which continues this response can add. None means unknown.
    tokens: int | None


class ResponsesApi(ModelApi):
    name = "responses"
    path = re.compile(r"(?:^|/)responses$")
    counting_path = re.compile(r"(?:^|/)responses/input_tokens$")

    def __init__(self) -> None:
        self._responses: dict[str, _StoredResponse] = {}
        self._items: dict[str, Document] = {}

    def offered_names(self, body: Document) -> list[str]:
        return tool_names(body)

    def read(self, request: AgentRequest, body: Document) -> ModelRequest:
        if isinstance(given := body.get("input", ""), str):
            given = [{"role": "user", "content": given}] if "input" in body else []
        else:
            given = required_list(body, "input")
        earlier = self._responses.get(_previous_id(body))
        items = [*(earlier.items if earlier else ()), *map(self._resolved, given)]
        return ModelRequest(
            api=self,
            body=body,
            model=str(body.get("model") or ""),
            streamed=body.get("stream") is True,
            items=items,
            messages=with_system(body.get("instructions"), items),
            functions=functions_in(body),
            token_limit=positive_int(body.get("max_output_tokens")),
            attachments=list(user_parts(items)),
            has_stored_tools=bool(body.get("prompt")),
            has_stored_history=bool(body.get("conversation") or (_previous_id(body) and not earlier)),
        )

    def recorded(self, model_request: ModelRequest, answer: ModelOutput, number: int) -> ServiceResponse:
        document = _document(model_request, answer, number)
        self._store(model_request, document, None)
        if not model_request.streamed:
            return json_response(document)
        return sse.typed_stream(
            {"type": f"response.{name}", "sequence_number": place, **fields}
            for place, (name, fields) in enumerate(_events(document))
        )

    def live_body(self, model_request: ModelRequest, cap: int | None, *, is_priced: bool) -> LiveBody:
        body = self._without_recorded_ids(model_request)
        if cap and not model_request.token_limit:
            body["max_output_tokens"] = cap
        limit = model_request.token_limit or cap or 0
        return LiveBody(body=body, output_tokens=limit, added_input_tokens=self._stored_tokens(body))

    def new_response(self) -> ResponsesResponse:
        return ResponsesResponse()

    def remember(self, model_request: ModelRequest, response: ModelResponse, tokens: int) -> None:
        if isinstance(response, ResponsesResponse) and response.finished:
            self._store(model_request, response.finished, tokens)

    def _store(self, model_request: ModelRequest, response: Document, tokens: int | None) -> None:
        output = objects(response.get("output"))
        self._responses[str(response.get("id"))] = _StoredResponse([*model_request.items, *output], tokens)
        self._items |= {str(item.get("id")): item for item in output}

    def _without_recorded_ids(self, model_request: ModelRequest) -> Document:
        """The body with recorded answers written out, since the provider has never seen their ids."""
        body, items = dict(model_request.body), objects(model_request.body.get("input"))
        if RECORDED_ID_MARK in _previous_id(body) and _previous_id(body) in self._responses:
            del body["previous_response_id"]
            items = model_request.items
        elif not any(map(_has_recorded_id, items)):
            return body
        body["input"] = [
            {key: value for key, value in self._resolved(item).items() if key != "id"}
            if _has_recorded_id(item)
            else item
            for item in items
        ]
        return body

    def _stored_tokens(self, body: Document) -> int | None:
        named = (item for item in objects(body.get("input")) if _is_reference(item))
        if body.get("conversation") or body.get("prompt") or any(named):
            return None
        if not _previous_id(body):
            return 0
        earlier = self._responses.get(_previous_id(body))
        return earlier.tokens if earlier else None

    def _resolved(self, item: Any) -> Any:
        return self._items.get(str(item.get("id")), item) if _is_reference(item) else item


def _previous_id(body: Document) -> str:
    return str(body.get("previous_response_id") or "")


def _is_reference(item: Any) -> bool:
    return isinstance(item, dict) and (item.get("type") == "item_reference" or item.keys() == {"id"})


def _has_recorded_id(item: Any) -> bool:
    return isinstance(item, dict) and RECORDED_ID_MARK in str(item.get("id"))


def _document(model_request: ModelRequest, answer: ModelOutput, number: int) -> Document:
    output: list[Document] = []
    if answer.content is not None:
        text = {"type": "output_text", "text": answer.content, "annotations": [], "logprobs": []}
        item_id = f"msg{RECORDED_ID_MARK}{number}"
        output.append({"type": "message", "id": item_id, "role": "assistant", "content": [text]})
    for index, call in enumerate(answer.requests):
        item_id = f"fc{RECORDED_ID_MARK}{number}_{index}"
        function = {"name": call.name, "arguments": arguments_text(call)}
        output.append({"type": "function_call", "id": item_id, "call_id": call.call_id, **function})
    echoed = {"tools": [], "tool_choice": "auto", "parallel_tool_calls": True, "previous_response_id": None}
    return {
        "id": f"resp{RECORDED_ID_MARK}{number}",
        "object": "response",
        "created_at": int(time.time()),
        "status": "completed",
        "model": model_request.model,
        "output": [{**item, "status": "completed"} for item in output],
        "usage": _USAGE,
        **{
            key: default if model_request.body.get(key) is None else model_request.body[key]
            for key, default in echoed.items()
        },
    }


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
