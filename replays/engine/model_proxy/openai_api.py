"""What the agent asks of a model, in either of OpenAI's two APIs."""

import json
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
from replays.engine.trial_server.http import BadRequest
from replays.engine.trial_server.log import TrialLog

Api = Literal["chat", "responses"]
Document = dict[str, Any]

APIS: dict[str, Api] = {"chat/completions": "chat", "responses": "responses"}
TOKEN_LIMITS = {"chat": ("max_completion_tokens", "max_tokens"), "responses": ("max_output_tokens",)}

# Tools that are known by a name of the agent's choosing. Any other is known by its type.
_NAMED = (None, "function", "custom")


@dataclass(frozen=True, slots=True)
class ModelRequest:
    api: Api
    body: Document
    # The whole conversation, including what `previous_response_id` stands for.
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


def read_model_request(api: Api, body: Document, items: list[Any]) -> ModelRequest:
    instructions = body.get("instructions")
    first = [{"role": "system", "content": instructions}] if instructions else []
    return ModelRequest(api, body, items, read_messages([*first, *items]))


def read_messages(items: list[Any]) -> list[Message]:
    """As a trace's messages are read, so that the two compare."""
    return [as_message(said) for said in read_chat(objects(items))]


def system_prompt_in(messages: list[Message]) -> str | None:
    return "\n\n".join(said.content for said in messages if said.role == "system" and said.content) or None


def offered_names(body: Document) -> list[str]:
    """A hosted tool has a prefix, so that it never passes for a wrapped one of the same name."""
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


@dataclass(frozen=True, slots=True)
class ModelAnswer:
    content: str | None
    requests: Sequence[ToolRequest] = ()


# In every id made here, so that none is ever sent to a provider.
RECORDED_ID_MARK = "_recorded_"

# MERGED: What a provider's answer comes to, read as it passes through.


_EVENT_END = re.compile(rb"\r?\n\r?\n")
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed", "error")
# An error's message can quote the key, so only a code of this shape is kept.
_CODE = re.compile(r"[a-z]{2,20}(?:_[a-z]{1,20}){0,5}")


class ModelResponse:
    def __init__(self) -> None:
        self.usage = ModelUsage()
        # The Responses API's finished response.
        self.response: Document | None = None
        self.has_answer = self.has_error = False
        # For telling whose fault it was. It is never logged.
        self.error_text = ""
        self.error_code: str | None = None
        # Whether a stream has said that the answer is whole, and that nothing follows.
        self.is_whole = self.is_over = False
        self._finish_reason: Any = None
        self._has_media = False
        self._text: list[str] = []
        self._calls: dict[str, dict[str, str]] = {}

    @property
    def answer(self) -> ModelAnswer:
        chat = {"role": "assistant", "content": "".join(self._text), "tool_calls": [*self._calls.values()]}
        said = read_messages(objects(self.response.get("output")) if self.response else [chat])
        content = "\n".join(message.content for message in said if message.content)
        return ModelAnswer(content or None, [request for message in said for request in message.requests])

    @property
    def is_empty(self) -> bool:
        """No text and no call, nor an output of another kind, such as an image or a search."""
        answer, items = self.answer, objects(self.response.get("output")) if self.response else []
        other = self._has_media or any(item.get("type") not in ("message", "reasoning") for item in items)
        pending = self.response is not None and self.response.get("status") in ("queued", "in_progress")
        return not ((answer.content or "").strip() or answer.requests or other or pending)

    @property
    def has_a_broken_call(self) -> bool:
        """Arguments that begin as an object are still text only if they could not be decoded."""
        given = (request.arguments for request in self.answer.requests)
        return any(isinstance(each, str) and each.lstrip().startswith("{") for each in given)

    @property
    def stopped_by(self) -> Literal["limit", "filter"] | None:
        """What ended the answer before the model had."""
        reason = member(self.response, "incomplete_details", "reason") or self._finish_reason
        if reason == "content_filter":
            return "filter"
        is_incomplete = member(self.response, "status") == "incomplete"
        return "limit" if is_incomplete or reason in ("length", "max_tokens", "model_length") else None

    def read_body(self, body: bytes) -> None:
        document = _document(body)
        self._read(document, parse_json(body))
        if "output" in document:
            self.response = document

    def read_event(self, event: bytes) -> bool:
        """Whether the event holds nothing but chat's usage."""
        data = b"\n".join(line[5:].strip() for line in event.splitlines() if line.startswith(b"data:"))
        document = _document(data)
        if data == b"[DONE]" or document.get("type") in _LAST_EVENTS:
            # A gateway may close a chat stream that broke off, so there only a finish reason says so.
            self.is_whole |= data != b"[DONE]" or not self.has_answer
            self.is_over = True
        if document.get("type") == "error" or b"event: error" in event.splitlines():
            self._note_error(document.get("error") or document)
        elif self.is_over and isinstance(response := document.get("response"), dict):
            self.response = response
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
    """Each event as soon as it is whole, byte for byte."""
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


def _document(data: bytes) -> Document:
    try:
        document = json.loads(data)
    except (ValueError, RecursionError):
        return {}
    return document if isinstance(document, dict) else {}


# MERGED: The Responses API lets a request stand on earlier responses, by their ids.


@dataclass(frozen=True, slots=True)
class _StoredResponse:
    items: list[Any]
    # At most this many are read again by a request that continues it. None is unknown.
    tokens: int | None


class ResponseHistory:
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
        return read_model_request(api, body, items)

    def remember(self, asked: ModelRequest, response: Document, tokens: int | None) -> None:
        output = objects(response.get("output"))
        self._responses[str(response.get("id"))] = _StoredResponse([*asked.items, *output], tokens)
        self._items |= {str(item.get("id")): item for item in output}

    def for_provider(self, asked: ModelRequest) -> Document:
        """The request with recorded answers written out, since the provider has never seen their ids."""
        body, items = dict(asked.body), objects(asked.body.get("input"))
        if RECORDED_ID_MARK in _previous_response_id(body) and _previous_response_id(body) in self._responses:
            del body["previous_response_id"]
            items = asked.items
        elif not any(map(_has_recorded_id, items)):
            return body
        body["input"] = [
            {key: value for key, value in self._resolved(item).items() if key != "id"}
            if _has_recorded_id(item)
            else item
            for item in items
        ]
        return body

    def tokens_behind(self, body: Document) -> int | None:
        """A bound on the input that the provider holds and the request only names. None if there is none."""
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


# MERGED: The model_call line of trace.jsonl.


def log_model_call(
    log: TrialLog,
    source: Literal["recorded", "live"],
    asked: ModelRequest | None,
    answer: ModelAnswer,
    began: float | None,
    **known: Any,
) -> None:
    requests = [{"name": request.name, "arguments": request.arguments} for request in answer.requests]
    fields = {
        "source": source,
        "api": asked and asked.api,
        "model": asked and asked.model,
        "system": asked and asked.system,
        **dict.fromkeys(("input_tokens", "output_tokens", "cost_usd", "error")),
        "provider_failed": False,
        "at_limit": False,
        "duration_ms": None if began is None else (time.monotonic() - began) * 1000,
        "answer": {"content": answer.content, "requests": requests},
    }
    log.add("model_call", **fields | known)
