"""Reads the older GenAI conventions, which have a span event for each message or for the whole prompt."""

from typing import Any

from portal.traces.dialects.genai import GenAI
from portal.traces.payloads import model_messages_in, out_of_blocks, raw_tool_call, read_chat
from portal.traces.run import Role
from portal.traces.span import NO_REASON, Span
from portal.traces.span_reader import RawMessage, RawToolCall, SpanKind
from portal.traces.values import as_name, as_text, first_of, objects, structured

_ROLES: dict[str, Role] = {
    "gen_ai.system.message": "system",
    "gen_ai.user.message": "user",
    "gen_ai.assistant.message": "assistant",
    "gen_ai.tool.message": "tool",
}
_CHOICE, _PROMPT, _COMPLETION = "gen_ai.choice", "gen_ai.content.prompt", "gen_ai.content.completion"
_NAMES = frozenset({*_ROLES, _CHOICE, _PROMPT, _COMPLETION})
_BLOCK_KEYS = frozenset({"type", "text", "toolUse", "toolResult", "image", "document", "reasoningContent"})


class GenAIEvents(GenAI):
    prefixes = ("event_loop.",)

    @staticmethod
    def kind_of(span: Span) -> SpanKind | None:
        attributes = span.attributes
        if "gen_ai.prompt" not in attributes and _NAMES.isdisjoint(name for name, _ in _events(span)):
            return None
        if (kind := GenAI.kind_of(span)) and kind != "plain":
            return kind
        if "gen_ai.agent.name" in attributes:
            return "agent"
        return "model" if "gen_ai.request.model" in attributes else "chain"

    def inputs(self) -> list[RawMessage]:
        messages = []
        for name, fields in _events(self.span):
            if name in _ROLES:
                messages += _message(fields, _ROLES[name])
            elif name == _PROMPT:
                messages += model_messages_in(fields.get("gen_ai.prompt"), "user")
        return super().inputs() or messages or model_messages_in(self.attributes.get("gen_ai.prompt"), "user")

    def outputs(self) -> list[RawMessage]:
        if current := super().outputs():
            return current
        # Further choices are alternatives to the first, and not more of the same answer.
        if choice := self._first(_CHOICE):
            message = structured(choice.get("message"))
            if isinstance(message, dict) and not message.keys().isdisjoint(("role", "content", "tool_calls")):
                return _message(choice | message, "assistant")
            return _message({"content": choice.get("message")} | choice, "assistant")
        return model_messages_in(
            (self._first(_COMPLETION) or self.attributes).get("gen_ai.completion"), "assistant"
        )

    def tool_call(self) -> RawToolCall:
        current, given = super().tool_call(), self._first("gen_ai.tool.message")
        result = out_of_blocks(structured(self._first(_CHOICE).get("message")))
        return raw_tool_call(
            given.get("content") if current.arguments is None else current.arguments,
            result if current.result is None else current.result,
            current.call_id or given.get("id"),
        )

    def error(self) -> str | None:
        error = super().error()
        if error is None and self.attributes.get("gen_ai.tool.status") == "error":
            return as_text(self.tool_call().result) or NO_REASON
        return error

    def _first(self, wanted: str) -> dict[str, Any]:
        return next((fields for name, fields in _events(self.span) if name == wanted), {})


def _events(span: Span) -> list[tuple[str, dict[str, Any]]]:
    events = []
    for event in span.events:
        # Some senders put the event's whole body in one attribute.
        body = structured(event.attributes.get("gen_ai.event.content"))
        events.append((event.name, body if isinstance(body, dict) else event.attributes))
    # Pydantic AI used to list the events in an attribute.
    if "gen_ai.system" in span.attributes:
        listed = objects(structured(span.attributes.get("events")))
        events += [(as_name(item.get("event.name")) or "", item) for item in listed]
    return events


def _message(fields: dict[str, Any], role: Role) -> list[RawMessage]:
    content = fields.get("content")
    # Text that only happens to be JSON stays text.
    blocks = structured(content)
    if isinstance(blocks, list) and all(isinstance(b, dict) and _BLOCK_KEYS & b.keys() for b in blocks):
        content = blocks if role != "tool" or any("toolResult" in block for block in blocks) else content
    message = {
        "role": role,
        "content": content,
        "tool_calls": structured(fields.get("tool_calls")),
        "tool_call_id": first_of(fields, "id", "tool_call_id") if role == "tool" else None,
    }
    return read_chat([message])
