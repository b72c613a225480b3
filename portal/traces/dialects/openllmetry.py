"""Reads OpenLLMetry: `traceloop.*` attributes and indexed messages, mixed with GenAI in newer releases."""

from typing import Any

from portal.traces.dialects.genai import GenAI
from portal.traces.payloads import definition_from, messages_in, raw_tool_call, read_chat
from portal.traces.run import Role
from portal.traces.span import Span
from portal.traces.span_reader import RawMessage, RawToolCall, SpanKind, ToolDefinition
from portal.traces.values import as_name, as_text, first_of, indexed, structured, unquoted

_KINDS: dict[str, SpanKind] = {"workflow": "chain", "task": "chain", "agent": "agent", "tool": "tool"}
_REQUESTS: dict[str, SpanKind] = {"embedding": "aside", "rerank": "aside"}
_PROPERTIES = "traceloop.association.properties."
_PART_TYPES = ("text", "image_url", "image", "input_text", "output_text", "tool_use", "tool_result")


class OpenLLMetry(GenAI):
    prefixes = ("traceloop.span.", "traceloop.entity.", "traceloop.workflow.", "traceloop.prompt.")
    metadata_prefixes = (_PROPERTIES,)
    session_keys = tuple(_PROPERTIES + key for key in ("session_id", "conversation_id", "thread_id"))
    user_keys = (f"{_PROPERTIES}user_id",)

    @staticmethod
    def kind_of(span: Span) -> SpanKind | None:
        attributes = span.attributes
        if request := as_name(attributes.get("llm.request.type")):
            return _REQUESTS.get(request, "model")
        if declared := as_name(attributes.get("traceloop.span.kind")):
            current = GenAI.kind_of(span)
            return current if current and current != "plain" else _KINDS.get(declared, "chain")
        if "gen_ai.prompt.0.content" in attributes or "gen_ai.completion.0.role" in attributes:
            return GenAI.kind_of(span) if "gen_ai.operation.name" in attributes else "model"
        return None

    def inputs(self) -> list[RawMessage]:
        listed = super().inputs() or self._listed("gen_ai.prompt.", "user")
        return listed or messages_in(self._entity("input"), "user")

    def outputs(self) -> list[RawMessage]:
        listed = super().outputs() or self._listed("gen_ai.completion.", "assistant")
        return listed or messages_in(self._entity("output"), "assistant")

    def raw_exchange(self) -> tuple[str | None, str | None]:
        return as_text(self._entity("input")), as_text(self._entity("output"))

    def tool_name(self) -> str:
        name = first_of(self.attributes, "gen_ai.tool.name", "traceloop.entity.name")
        return as_name(name) or self.span.name.removesuffix(".tool")

    def tool_call(self) -> RawToolCall:
        call_id = self.attributes.get("gen_ai.tool.call.id")
        return raw_tool_call(self._entity("input"), self._entity("output"), call_id)

    def definitions(self) -> list[ToolDefinition]:
        return super().definitions() or [
            tool
            for item in indexed(self.attributes, "llm.request.functions.")
            for tool in definition_from(
                item.get("name"), item.get("description"), first_of(item, "parameters", "input_schema")
            )
        ]

    def tool_metadata(self) -> Any:
        # The association properties are not used, because later spans inherit them.
        given = structured(self.attributes.get("traceloop.entity.input"))
        return given.get("metadata") if isinstance(given, dict) and "input_str" in given else None

    def _entity(self, side: str) -> Any:
        """What a function was given or gave back, without LangChain's callback arguments around it."""
        current = "gen_ai.tool.call.arguments" if side == "input" else "gen_ai.tool.call.result"
        value = structured(unquoted(first_of(self.attributes, f"traceloop.entity.{side}", current)))
        if isinstance(value, dict) and "kwargs" in value:
            keys = ("inputs", "input_str") if side == "input" else ("outputs", "output")
            if not value.keys().isdisjoint(keys):
                return first_of(value, *keys)
        return value

    def _listed(self, prefix: str, role: Role) -> list[RawMessage]:
        return read_chat([_message(fields) for fields in indexed(self.attributes, prefix)], role)


def _message(fields: dict[str, Any]) -> dict[str, Any]:
    content = first_of(fields, "content", "user", "refusal")
    parts = structured(content)
    # Content with several parts is written as JSON, and so may a tool's plain result be.
    is_parts = isinstance(parts, list) and all(
        isinstance(p, dict) and p.get("type") in _PART_TYPES for p in parts
    )
    calls = [
        {key.removeprefix("function."): value for key, value in call.items()}
        for call in indexed(fields, "tool_calls.")
    ]
    return {
        # LangChain's streamed messages have their class name as their role.
        "role": "assistant" if calls or fields.get("role") == "AIMessageChunk" else fields.get("role"),
        "content": parts if is_parts and parts else content,
        "tool_call_id": fields.get("tool_call_id"),
        "tool_calls": calls,
        "function_call": {key: fields.get(f"function_call.{key}") for key in ("name", "arguments")},
    }
