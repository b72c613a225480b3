"""Reads OpenInference, which flattens messages into indexed attributes."""

from typing import Any

from portal.traces.payloads import (
    definition_from,
    definitions_in,
    messages_in,
    raw_tool_call,
    role_named,
    tools_offered_in,
)
from portal.traces.run import Role, ToolRequest
from portal.traces.span import Span
from portal.traces.span_reader import (
    ANNOTATIONS,
    Rating,
    RawMessage,
    RawToolCall,
    SpanKind,
    SpanReader,
    ToolDefinition,
    ratings_on,
)
from portal.traces.values import (
    as_name,
    as_text,
    as_tokens,
    first_of,
    image_at,
    indexed,
    structured,
    unquoted,
)

_KINDS: dict[str, SpanKind] = {
    "AGENT": "agent",
    "CHAIN": "chain",
    "LLM": "model",
    "TOOL": "tool",
    "RETRIEVER": "retrieval",
    "RERANKER": "retrieval",
    "EVALUATOR": "evaluator",
    "GUARDRAIL": "aside",
    "EMBEDDING": "aside",
    "PROMPT": "aside",
}
_DEFAULT_ATTRIBUTE_LIMIT = 128


class OpenInference(SpanReader):
    prefixes = (
        *("openinference.", "llm.", "tool.", "tool_call.", "embedding.", "retrieval.", "reranker."),
        *("graph.node.", "input.value", "input.mime_type", "output.value", "output.mime_type"),
        *ANNOTATIONS,
    )

    @staticmethod
    def kind_of(span: Span) -> SpanKind | None:
        attributes = span.attributes
        if isinstance(declared := attributes.get("openinference.span.kind"), str):
            return _KINDS.get(declared.upper())
        # The kind is often set first, which makes it the first to go when a span has too many attributes.
        if "llm.output_messages.0.message.role" in attributes or "llm.token_count.completion" in attributes:
            return "model"
        return None

    def inputs(self) -> list[RawMessage]:
        if self.kind != "model":
            return messages_in(self._value("input"), "user")
        listed = self._listed("llm.input_messages.", "user")
        cut = self.span.dropped_attributes or len(self.attributes) == _DEFAULT_ATTRIBUTE_LIMIT
        if listed and not cut:
            return listed
        # The request is one attribute, so it is whole even when the listed messages are not.
        whole = messages_in(first_of(self.attributes, "input.value", "llm.prompts"), "user")
        if _user_messages(whole) < _user_messages(listed) or not whole:
            return listed
        if whole[0].role == "system":
            return whole
        return [message for message in listed[:1] if message.role == "system"] + whole

    def outputs(self) -> list[RawMessage]:
        listed = self._listed("llm.output_messages.", "assistant") if self.kind == "model" else []
        spoken = [message for message in listed if message.text or message.requests or message.images]
        return spoken or messages_in(self._value("output"), "assistant")

    def raw_exchange(self) -> tuple[str | None, str | None]:
        return as_text(self.attributes.get("input.value")), as_text(self.attributes.get("output.value"))

    def model(self) -> str | None:
        return as_name(self.attributes.get("llm.model_name"))

    def tokens(self) -> tuple[int | None, int | None]:
        get = self.attributes.get
        return as_tokens(get("llm.token_count.prompt")), as_tokens(get("llm.token_count.completion"))

    def tool_name(self) -> str:
        return as_name(self.attributes.get("tool.name")) or self.span.name

    def tool_call(self) -> RawToolCall:
        call_id = first_of(self.attributes, "tool.id", "tool_call.id")
        return raw_tool_call(self._value("input"), self._value("output"), call_id)

    def definitions(self) -> list[ToolDefinition]:
        get = self.attributes.get
        if self.kind == "tool":
            described = definition_from(
                self.tool_name(), get("tool.description"), _as_schema(get("tool.parameters"))
            )
            return definitions_in(get("tool.json_schema")) + described
        listed = [tool.get("tool.json_schema") for tool in indexed(self.attributes, "llm.tools.")]
        if listed or self.kind != "model":
            return definitions_in(listed)
        return tools_offered_in(get("llm.invocation_parameters")) or tools_offered_in(get("input.value"))

    def documents(self) -> list[str]:
        found = indexed(self.attributes, "retrieval.documents.")
        found += indexed(self.attributes, "reranker.output_documents.")
        return [text for document in found if (text := as_text(document.get("document.content")))]

    def ratings(self) -> list[Rating]:
        return ratings_on(self.span)

    def _value(self, side: str) -> Any:
        value = self.attributes.get(f"{side}.value")
        return unquoted(value) if self.attributes.get(f"{side}.mime_type") == "application/json" else value

    def _listed(self, prefix: str, default_role: Role) -> list[RawMessage]:
        return [_message(fields, default_role) for fields in indexed(self.attributes, prefix)]


def _as_schema(parameters: Any) -> Any:
    """Returns a whole JSON Schema, since some instrumentations record only its properties."""
    fields = structured(parameters)
    if not isinstance(fields, dict) or not fields or "properties" in fields:
        return fields
    only_properties = all(isinstance(field, dict) for field in fields.values())
    return {"type": "object", "properties": fields} if only_properties else fields


def _user_messages(messages: list[RawMessage]) -> int:
    return sum(message.role == "user" for message in messages)


def _message(fields: dict[str, Any], default_role: Role) -> RawMessage:
    # What stays in `fields` is the rarer, nested part of a message.
    named = role_named(fields.pop("message.role", None))
    role = named or default_role
    message = RawMessage(role, as_text(fields.pop("message.content", None)))
    if call_id := as_name(fields.pop("message.tool_call_id", None)):
        message.call_id = call_id
        # Anthropic sends tool results under the user's role.
        message.role = "tool" if role == "user" else role
    if fields:
        message.requests = _requests(fields)
        if message.requests and named is None:
            message.role = "assistant"
        if parts := indexed(fields, "message.contents."):
            _read_contents(parts, message)
    return message


def _requests(fields: dict[str, Any]) -> list[ToolRequest]:
    if name := as_name(fields.get("message.function_call_name")):
        return [
            ToolRequest(name=name, arguments=fields.get("message.function_call_arguments_json"), call_id=None)
        ]
    return [
        ToolRequest(
            name=name,
            arguments=call.get("tool_call.function.arguments"),
            call_id=as_name(call.get("tool_call.id")),
        )
        for call in indexed(fields, "message.tool_calls.")
        if (name := as_name(call.get("tool_call.function.name")))
    ]


def _read_contents(parts: list[dict[str, Any]], message: RawMessage) -> None:
    texts = []
    for part in parts:
        if url := as_name(part.get("message_content.image.image.url")):
            message.images.append(image_at(url))
        elif part.get("message_content.type") not in ("reasoning", "thinking"):
            texts.append(as_text(part.get("message_content.text")))
    # Some instrumentations write the same text both ways.
    message.text = message.text or "\n".join(text for text in texts if text) or message.text
