"""Anthropic's Messages API.

A recorded answer has no thinking block, since only the provider can sign one. The API accepts such a turn
and finishes it with thinking off. A signature also covers all that came before its block, so a live
request is always sent exactly as the agent wrote it.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

from portal.gateway.replies import member
from portal.traces.payloads import definitions_in
from replays.engine.model_proxy.apis import sse
from replays.engine.model_proxy.apis.interface import (
    RECORDED_ID_MARK,
    Document,
    EarlyStop,
    LiveBody,
    ModelApi,
    ModelOutput,
    ModelRequest,
    ModelResponse,
    StreamedCall,
    arguments_text,
    objects,
    positive_int,
    required_list,
    tokens_in,
    user_parts,
    with_system,
)
from replays.engine.model_proxy.apis.provider import Environ, Provider
from replays.engine.spending import ItemizedUsage
from replays.engine.trial_server.http import AgentRequest, ServiceResponse, json_object, json_response

# With tools, the provider adds a system prompt of its own, of some hundred tokens.
TOOL_PROMPT_TOKENS = 1000

# The provider defines these tools, but the agent runs them, under the name in the request.
_RUN_BY_THE_AGENT = re.compile(r"custom$|(?:bash|text_editor|memory|computer)_\d{8}$")
_EARLY_STOPS: dict[str, EarlyStop] = {
    "max_tokens": "limit",
    "model_context_window_exceeded": "limit",
    "refusal": "filter",
    "schema_enforcement_failed": "broken",
}
_CACHE_COUNTS = ("cache_read_input_tokens", "cache_creation_input_tokens")


class MessagesResponse(ModelResponse):
    def __init__(self) -> None:
        super().__init__()
        self._counts: Document = {}

    def read_body(self, body: bytes) -> None:
        document = json_object(body)
        self._read_error(document)
        self._read_message(document)
        self._finish(document.get("stop_reason"), document.get("usage"))

    def read_event(self, event: bytes) -> bool:
        document = json_object(sse.data_of(event))
        self._read_error(document)
        kind, index, delta = document.get("type"), str(document.get("index")), document.get("delta")
        if kind == "message_start" and isinstance(message := document.get("message"), dict):
            self._read_message(message)
        elif kind == "content_block_start":
            self._read_block(index, document.get("content_block"))
        elif kind == "content_block_delta":
            self._add_text(member(delta, "text"))
            if index in self._calls and isinstance(piece := member(delta, "partial_json"), str):
                self._calls[index].pieces.append(piece)
        elif kind == "message_delta":
            self._finish(member(delta, "stop_reason"), document.get("usage"))
        self.is_over = kind in ("message_stop", "error")
        return False

    def is_keep_alive(self, event: bytes) -> bool:
        return event.startswith(b"event: ping") or super().is_keep_alive(event)

    def _read_error(self, document: Document) -> None:
        if error := document.get("error"):
            self._note_error(error, member(error, "type"))

    def _read_message(self, message: Document) -> None:
        self.has_answer = isinstance(message.get("content"), list)
        self._counts = usage if isinstance(usage := message.get("usage"), dict) else {}
        for index, block in enumerate(objects(message.get("content"))):
            self._read_block(str(index), block)

    def _read_block(self, index: str, block: Any) -> None:
        kind = member(block, "type")
        if kind == "text":
            self._add_text(block.get("text"))
        elif kind == "tool_use":
            self._calls[index] = StreamedCall(str(block.get("name")), block.get("input"))
        else:
            self._has_other |= kind not in ("thinking", "redacted_thinking")

    def _finish(self, reason: Any, usage: Any) -> None:
        """A stream's usage is known only here. Its first event counts one output token."""
        self.is_whole, self.stopped_by = bool(reason), _EARLY_STOPS.get(str(reason))
        if not isinstance(usage, dict):
            return
        counts = self._counts | {key: value for key, value in usage.items() if value is not None}
        # A compaction is billed too, and is counted only among the iterations.
        steps = objects(counts.get("iterations")) or [counts]

        def total(*keys: str) -> int | None:
            known = [count for step in steps if (count := tokens_in(step, *keys)) is not None]
            return sum(known) if known else None

        self.usage = ItemizedUsage(
            # The provider's `input_tokens` leaves out what was read from the cache or written to it.
            input_tokens=total("input_tokens", *_CACHE_COUNTS),
            output_tokens=total("output_tokens"),
            cached_tokens=total(_CACHE_COUNTS[0]),
            cache_write_tokens=total(_CACHE_COUNTS[1]),
            thinking_tokens=tokens_in(counts.get("output_tokens_details"), "thinking_tokens"),
        )


class MessagesApi(ModelApi):
    name = "messages"
    path = re.compile(r"(?:^|(?:^|/)v1/)messages$")
    counting_path = re.compile(r"(?:^|/)messages/count_tokens$")
    call_id = re.compile(r"[A-Za-z0-9_-]+")

    def offered_names(self, body: Document) -> list[str]:
        names = [
            str(tool.get("name")) if _is_the_agents(tool) else _hosted_name(tool) for tool in _tools(body)
        ]
        return list(dict.fromkeys([*names, *(["hosted:mcp"] if body.get("mcp_servers") else [])]))

    def read(self, request: AgentRequest, body: Document) -> ModelRequest:
        items = required_list(body, "messages")
        return ModelRequest(
            api=self,
            body=body,
            model=str(body.get("model") or ""),
            streamed=body.get("stream") is True,
            items=items,
            messages=with_system(body.get("system"), items),
            functions=definitions_in(list(filter(_is_the_agents, _tools(body)))),
            token_limit=positive_int(body.get("max_tokens")),
            attachments=[part for part in user_parts(items) if part.get("type") != "tool_result"],
        )

    def recorded(self, model_request: ModelRequest, answer: ModelOutput, number: int) -> ServiceResponse:
        blocks: list[Document] = [{"type": "text", "text": answer.content}] if answer.content else []
        blocks += [
            {"type": "tool_use", "id": call.call_id, "name": call.name, "input": call.arguments}
            for call in answer.requests
        ]
        ending = {"stop_reason": "tool_use" if answer.requests else "end_turn", "stop_sequence": None}
        message = {
            "id": f"msg{RECORDED_ID_MARK}{number}",
            "type": "message",
            "role": "assistant",
            "model": model_request.model,
            "usage": dict.fromkeys(("input_tokens", "output_tokens", *_CACHE_COUNTS), 0),
        }
        if not model_request.streamed:
            return json_response({**message, "content": blocks, **ending})
        return sse.typed_stream(
            [
                {"type": "message_start", "message": {**message, "content": [], **dict.fromkeys(ending)}},
                *_block_events(blocks, answer),
                {"type": "message_delta", "delta": ending, "usage": message["usage"]},
                {"type": "message_stop"},
            ]
        )

    def live_body(self, model_request: ModelRequest, cap: int | None, *, is_priced: bool) -> LiveBody:
        body = model_request.body
        # The API requires `max_tokens`, but a compatible server may not.
        if cap and not model_request.token_limit:
            body = body | {"max_tokens": cap}
        return LiveBody(
            body=body,
            output_tokens=model_request.token_limit or cap or 0,
            added_input_tokens=TOOL_PROMPT_TOKENS if body.get("tools") else 0,
            writes_cache='"cache_control"' in json.dumps(body),
        )

    def new_response(self) -> MessagesResponse:
        return MessagesResponse()

    def error(self, status: int, code: str, message: str) -> ServiceResponse:
        return json_response({"type": "error", "error": {"type": code, "message": message}}, status)


def _tools(body: Document) -> Iterator[Document]:
    yield from objects(body.get("tools"))
    # A block can add a tool in the middle of a conversation.
    for message in objects(body.get("messages")):
        yield from objects([member(block, "tool", "definition") for block in objects(message.get("content"))])


def _is_the_agents(tool: Document) -> bool:
    return bool(_RUN_BY_THE_AGENT.match(str(tool.get("type") or "custom")))


def _hosted_name(tool: Document) -> str:
    """Leaves out the type's date, so that the name stays the same when the tool is upgraded."""
    return "hosted:" + re.sub(r"_\d{8}$|(?<=^mcp)_toolset$", "", str(tool.get("type")))


def _block_events(blocks: list[Document], answer: ModelOutput) -> Iterator[Document]:
    calls = iter(answer.requests)
    for index, block in enumerate(blocks):
        empty: Document
        if block["type"] == "text":
            empty, delta = {"text": ""}, {"type": "text_delta", "text": block["text"]}
        else:
            empty = {"input": {}}
            delta = {"type": "input_json_delta", "partial_json": arguments_text(next(calls))}
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}


class Anthropic(Provider):
    title = "Anthropic"
    apis = (MessagesApi,)
    # LangChain reads the second one first.
    url_variables = {"ANTHROPIC_BASE_URL": "anthropic", "ANTHROPIC_API_URL": "anthropic-api-url"}
    key_variables = ("ANTHROPIC_API_KEY",)
    hosts = {r"api\.anthropic\.com": ""}
    default_url = "https://api.anthropic.com"
    key_shape = re.compile(r"sk-ant-")
    response_headers = ("anthropic-", "request-id")

    def default_destination(self, request: AgentRequest, variable: str, environ: Environ) -> str:
        url = super().default_destination(request, variable, environ)
        # The Vercel AI SDK takes the version for a part of the base URL.
        return url if request.path.startswith("v1/") else f"{self.default_url}/v1/{request.path}"
