"""What a provider's answer comes to, read as it passes through."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, Literal

from portal.gateway.documents import member, parse
from portal.gateway.replies import Usage
from portal.gateway.usage import read_usage
from replays.engine.answers.asking import Document, objects, read_messages
from replays.engine.answers.recording import ModelAnswer

_EVENT_END = re.compile(rb"\r?\n\r?\n")
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed", "error")
# An error's message can quote the key, so only a code of this shape is kept.
_CODE = re.compile(r"[a-z]{2,20}(?:_[a-z]{1,20}){0,5}")


class ModelResponse:
    def __init__(self) -> None:
        self.usage = Usage()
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
        self._read(document, parse(body))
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
            self._read(response, member(parse(data), "response"))
        else:
            self._read(document, parse(data) if document.get("usage") else None)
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
