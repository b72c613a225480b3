"""Parses model requests and responses in OpenAI's two APIs, Chat Completions and Responses."""

import re
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from portal.gateway.replies import ModelUsage, member, parse_json, read_usage
from portal.traces.build import as_message
from portal.traces.payloads import definitions_in, read_chat
from portal.traces.run import Message, ToolRequest
from portal.traces.span_reader import ToolDefinition
from replays.engine.trial_server.http import BadRequest, json_object
from replays.engine.trial_server.log import TrialLog

Api = Literal["chat", "responses"]
Document = dict[str, Any]

APIS: dict[str, Api] = {"chat/completions": "chat", "responses": "responses"}
TOKEN_LIMITS = {"chat": ("max_completion_tokens", "max_tokens"), "responses": ("max_output_tokens",)}

# Tools of these types are known by a name that the agent chose. Any other is known by its type.
_NAMED = (None, "function", "custom")

# Every id in a recorded response contains this, so that none of them is ever sent to a provider.
RECORDED_ID_MARK = "_recorded_"

_EVENT_END = re.compile(rb"\r?\n\r?\n")
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed", "error")
# An error's message can quote the API key, so only an error code of this shape is kept.
_CODE = re.compile(r"[a-z]{2,20}(?:_[a-z]{1,20}){0,5}")


@dataclass(frozen=True, slots=True)
class ModelRequest:
    api: Api
    body: Document
    # The whole conversation, including the earlier part that `previous_response_id` refers to.
    items: list[Any]
    messages: list[Message]

    @property
    def model(self) -> str:
        return str(self.body.get("model") or "")

    @property
    def streamed(self) -> bool:
        return self.body.get("stream") is True

    @property
    def system(self) -> str | None:
        return system_prompt_in(self.messages)

    @property
    def functions(self) -> list[ToolDefinition]:
        return definitions_in([tool for tool in _tools(self.body) if tool.get("type") in _NAMED])


@dataclass(frozen=True, slots=True)
class ModelOutput:
    content: str | None
    requests: Sequence[ToolRequest] = ()


def read_messages(items: list[Any]) -> list[Message]:
    """Reads messages in the same way as a trace's, so that the two can be compared."""
    return [as_message(said) for said in read_chat(objects(items))]


def system_prompt_in(messages: list[Message]) -> str | None:
    return "\n\n".join(said.content for said in messages if said.role == "system" and said.content) or None


def offered_names(body: Document) -> list[str]:
    """A hosted tool's name gets a prefix, so that it is never mistaken for a wrapped tool."""
    names = []
    for tool in _tools(body):
        kind = tool.get("type")
        fields = inner if kind in _NAMED and isinstance(inner := tool.get(kind or "function"), dict) else tool
        names.append(str(fields.get("name") if kind in _NAMED else f"hosted:{kind}"))
    if body.get("web_search_options") is not None:
        names.append("hosted:web_search")
    return list(dict.fromkeys(names))


def objects(value: Any) -> list[Document]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _tools(body: Document) -> Iterator[Document]:
    # An input item can add tools in the middle of a conversation.
    holders = [body, *(item for item in objects(body.get("input")) if item.get("type") != "mcp_list_tools")]
    for tool in [*objects(body.get("functions")), *(t for h in holders for t in objects(h.get("tools")))]:
        yield from objects(tool.get("tools")) if tool.get("type") == "namespace" else [tool]


class ModelResponse:
    """The text, tool calls and usage of a provider's response, parsed as it passes through the proxy."""

    def __init__(self) -> None:
        self.usage = ModelUsage()
        # The finished response, in the Responses API only.
        self.finished: Document | None = None
        self.has_answer = self.has_error = False
        # Used only to tell whose fault an error was. It is never logged.
        self.error_text = ""
        self.error_code: str | None = None
        # `is_whole`: the stream has said that the answer is complete. `is_over`: no more events follow.
        self.is_whole = self.is_over = False
        self._finish_reason: Any = None
        self._has_media = False
        self._text: list[str] = []
        self._calls: dict[str, dict[str, str]] = {}

    @property
    def answer(self) -> ModelOutput:
        chat = {"role": "assistant", "content": "".join(self._text), "tool_calls": [*self._calls.values()]}
        said = read_messages(objects(self.finished.get("output")) if self.finished else [chat])
        content = "\n".join(message.content for message in said if message.content)
        return ModelOutput(content or None, [request for message in said for request in message.requests])

    @property
    def is_empty(self) -> bool:
        answer, items = self.answer, objects(self.finished.get("output")) if self.finished else []
        other = self._has_media or any(item.get("type") not in ("message", "reasoning") for item in items)
        pending = self.finished is not None and self.finished.get("status") in ("queued", "in_progress")
        return not ((answer.content or "").strip() or answer.requests or other or pending)

    @property
    def has_a_broken_call(self) -> bool:
        given = (request.arguments for request in self.answer.requests)
        return any(isinstance(each, str) and each.lstrip().startswith("{") for each in given)

    @property
    def stopped_by(self) -> Literal["limit", "filter"] | None:
        reason = member(self.finished, "incomplete_details", "reason") or self._finish_reason
        if reason == "content_filter":
            return "filter"
        is_incomplete = member(self.finished, "status") == "incomplete"
        return "limit" if is_incomplete or reason in ("length", "max_tokens", "model_length") else None

    def read_body(self, body: bytes) -> None:
        document = json_object(body)
        self._read(document, parse_json(body))
        if "output" in document:
            self.finished = document

    def read_event(self, event: bytes) -> bool:
        """Takes in one server-sent event. Returns whether it holds nothing but a chat stream's usage."""
        data = b"\n".join(line[5:].strip() for line in event.splitlines() if line.startswith(b"data:"))
        document = json_object(data)
        if data == b"[DONE]" or document.get("type") in _LAST_EVENTS:
            # A gateway may send [DONE] after a chat stream broke off, so there only a finish reason shows
            # that the answer is whole.
            self.is_whole |= data != b"[DONE]" or not self.has_answer
            self.is_over = True
        if document.get("type") == "error" or b"event: error" in event.splitlines():
            self._note_error(document.get("error") or document)
        elif self.is_over and isinstance(response := document.get("response"), dict):
            self.finished = response
            self._read(response, member(parse_json(data), "response"))
        else:
            self._read(document, parse_json(data) if document.get("usage") else None)
        return bool(document.get("usage")) and document.get("choices") == []

    def _read(self, document: Document, exact: Any) -> None:
        """`exact` is the same document, with its numbers as decimals."""
        if isinstance(used := member(exact, "usage"), dict):
            named = {
                "prompt_tokens": used.get("input_tokens"),
                "completion_tokens": used.get("output_tokens"),
            }
            self.usage = read_usage({"usage": named | used})
            if "data" in document and self.usage.output_tokens is None:
                # Embeddings have no output tokens to report.
                self.usage = replace(self.usage, output_tokens=0)
        if document.get("error") or document.get("status") == "failed" or document.get("object") == "error":
            self._note_error(document.get("error") or document)
        self.has_answer |= "output" in document or bool(objects(document.get("choices")))
        for choice in objects(document.get("choices")):
            if not choice.get("index"):
                self._read_choice(choice)

    def _read_choice(self, choice: Document) -> None:
        self._finish_reason = choice.get("finish_reason") or self._finish_reason
        self.is_whole |= bool(self._finish_reason)
        if choice.get("error") or choice.get("finish_reason") == "error":
            self._note_error(choice.get("error"))
        said = choice.get("delta") or choice.get("message")
        if isinstance(text := member(said, "content") or member(said, "refusal"), str):
            self._text.append(text)
        has_parts = isinstance(content := member(said, "content"), list) and bool(content)
        self._has_media |= has_parts or bool(member(said, "audio") or member(said, "images"))
        older = [{"function": function}] if (function := member(said, "function_call")) else []
        for place, call in enumerate(objects(member(said, "tool_calls")) or older):
            whole = self._calls.setdefault(str(call.get("index", place)), {"name": "", "arguments": ""})
            for key in whole:
                if isinstance(piece := member(call, "function", key), str):
                    whole[key] += piece

    def _note_error(self, error: Any) -> None:
        self.has_error, self.error_text = True, str(error)
        codes = (member(error, "code"), member(error, "type"))
        self.error_code = next((c for c in codes if isinstance(c, str) and _CODE.fullmatch(c)), None)


def server_sent_events(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Yields each event, byte for byte, as soon as it is complete."""
    waiting = bytearray()
    for chunk in chunks:
        searched = max(len(waiting) - 3, 0)
        waiting += chunk
        while end := _EVENT_END.search(waiting, searched):
            event, searched = bytes(waiting[: end.end()]), 0
            del waiting[: len(event)]
            yield event
    if waiting:
        yield bytes(waiting)


@dataclass(frozen=True, slots=True)
class _StoredResponse:
    items: list[Any]
    # The most input tokens that a request which continues this response can add. None means unknown.
    tokens: int | None


class ResponseHistory:
    """A trial's earlier responses, which a request to the Responses API can refer to by their ids."""

    def __init__(self) -> None:
        self._responses: dict[str, _StoredResponse] = {}
        self._items: dict[str, Document] = {}

    def read(self, api: Api, body: Document) -> ModelRequest:
        given = body.get("messages") if api == "chat" else body.get("input", [])
        if api == "responses" and isinstance(given, str):
            given = [{"role": "user", "content": given}]
        if not isinstance(given, list):
            raise BadRequest(f"`{'messages' if api == 'chat' else 'input'}` must be a list.")
        earlier = self._responses.get(_previous_response_id(body))
        items = [*(earlier.items if earlier else ()), *map(self._resolved, given)]
        first = [{"role": "system", "content": body["instructions"]}] if body.get("instructions") else []
        return ModelRequest(api, body, items, read_messages([*first, *items]))

    def remember(self, model_request: ModelRequest, response: Document, tokens: int | None) -> None:
        output = objects(response.get("output"))
        self._responses[str(response.get("id"))] = _StoredResponse([*model_request.items, *output], tokens)
        self._items |= {str(item.get("id")): item for item in output}

    def for_provider(self, model_request: ModelRequest) -> Document:
        """The body with recorded answers written out, since the provider has never seen their ids."""
        body, items = dict(model_request.body), objects(model_request.body.get("input"))
        if RECORDED_ID_MARK in _previous_response_id(body) and _previous_response_id(body) in self._responses:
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

    def stored_input_tokens(self, body: Document) -> int | None:
        """An upper bound on the input that the provider stores for this request, or None if it is unknown."""
        named = (item for item in objects(body.get("input")) if _is_reference(item))
        if body.get("conversation") or body.get("prompt") or any(named):
            return None
        if not _previous_response_id(body):
            return 0
        earlier = self._responses.get(_previous_response_id(body))
        return earlier.tokens if earlier else None

    def _resolved(self, item: Any) -> Any:
        return self._items.get(str(item.get("id")), item) if _is_reference(item) else item


def _previous_response_id(body: Document) -> str:
    return str(body.get("previous_response_id") or "")


def _is_reference(item: Any) -> bool:
    return isinstance(item, dict) and (item.get("type") == "item_reference" or item.keys() == {"id"})


def _has_recorded_id(item: Any) -> bool:
    return isinstance(item, dict) and RECORDED_ID_MARK in str(item.get("id"))


def log_model_call(
    log: TrialLog,
    source: Literal["recorded", "live"],
    model_request: ModelRequest | None,
    answer: ModelOutput,
    began: float | None,
    **known: Any,
) -> None:
    """`known` overrides the event's default fields."""
    requests = [{"name": request.name, "arguments": request.arguments} for request in answer.requests]
    fields = {
        "source": source,
        "api": model_request and model_request.api,
        "model": model_request and model_request.model,
        "system": model_request and model_request.system,
        **dict.fromkeys(("input_tokens", "output_tokens", "cost_usd", "error")),
        "provider_failed": False,
        "at_limit": False,
        "duration_ms": None if began is None else (time.monotonic() - began) * 1000,
        "answer": {"content": answer.content, "requests": requests},
    }
    log.add("model_call", **fields | known)
