"""Reads the current OpenTelemetry GenAI conventions, which record messages as JSON lists of parts."""

from typing import Any, ClassVar

from portal.traces.payloads import agreed_hint, definition_from, definitions_in, raw_tool_call, read_chat
from portal.traces.run import Role
from portal.traces.span import Span
from portal.traces.span_reader import (
    Rating,
    RawMessage,
    RawToolCall,
    SpanKind,
    SpanReader,
    ToolDefinition,
    ratings_on,
)
from portal.traces.values import as_name, as_text, as_tokens, first_of, structured, texts_in, unquoted

_KINDS: dict[str, SpanKind] = {
    "chat": "model",
    "generate_content": "model",
    "text_completion": "model",
    "execute_tool": "tool",
    "invoke_agent": "agent",
    "invoke_workflow": "agent",
    "retrieval": "retrieval",
    "embeddings": "aside",
    "create_agent": "aside",
}
_DETAILS_EVENT = "gen_ai.client.inference.operation.details"


class GenAI(SpanReader):
    prefixes: ClassVar[tuple[str, ...]] = (
        *("gen_ai.", "logfire.", "pydantic_ai.", "agent_framework.", "model_request_parameters"),
        *("tool_arguments", "tool_response", "final_result", "all_messages_events", "operation.cost"),
    )

    @staticmethod
    def kind_of(span: Span) -> SpanKind | None:
        attributes = span.attributes
        operation = attributes.get("gen_ai.operation.name")
        if isinstance(operation, str) and operation in _KINDS:
            return _KINDS[operation]
        if "gen_ai.tool.name" in attributes:
            return "tool"
        if "pydantic_ai.all_messages" in attributes:
            return "agent"
        if "gen_ai.input.messages" in attributes or "gen_ai.usage.output_tokens" in attributes:
            return "model" if "gen_ai.request.model" in attributes and operation is None else "chain"
        return "plain" if "gen_ai.conversation.id" in attributes and "input.value" not in attributes else None

    def inputs(self) -> list[RawMessage]:
        messages = self._messages("gen_ai.input.messages", "user")
        instructions = structured(self._recorded("gen_ai.system_instructions"))
        if instructions and messages and messages[0].role != "system":
            return read_chat([{"role": "system", "parts": instructions}]) + messages
        return messages

    def outputs(self) -> list[RawMessage]:
        messages = self._messages("gen_ai.output.messages", "assistant")
        if not messages and (result := as_text(self.attributes.get("final_result"))):
            return [RawMessage("assistant", result)]
        return messages

    def session_id(self) -> str | None:
        conversation = as_name(self.attributes.get("gen_ai.conversation.id"))
        # Some frameworks put the previous response's id here, which changes with every call.
        return None if conversation and conversation.startswith("resp_") else conversation

    def model(self) -> str | None:
        return as_name(first_of(self.attributes, "gen_ai.response.model", "gen_ai.request.model"))

    def tokens(self) -> tuple[int | None, int | None]:
        return (
            as_tokens(first_of(self.attributes, "gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens")),
            as_tokens(
                first_of(self.attributes, "gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens")
            ),
        )

    def tool_name(self) -> str:
        return as_name(self.attributes.get("gen_ai.tool.name")) or self.span.name.removeprefix(
            "execute_tool "
        )

    def tool_call(self) -> RawToolCall:
        arguments = first_of(self.attributes, "gen_ai.tool.call.arguments", "tool_arguments")
        result = unquoted(first_of(self.attributes, "gen_ai.tool.call.result", "tool_response"))
        # Strands writes a tool span's call and result as messages.
        if arguments is None and (given := self._messages("gen_ai.input.messages", "tool")):
            arguments = given[0].requests[0].arguments if given[0].requests else None
        if result is None and (made := self._messages("gen_ai.output.messages", "tool")):
            result = made[0].text
        return raw_tool_call(arguments, result, self.attributes.get("gen_ai.tool.call.id"))

    def definitions(self) -> list[ToolDefinition]:
        get = self.attributes.get
        if self.kind == "tool":
            return definition_from(
                self.tool_name(), get("gen_ai.tool.description"), get("gen_ai.tool.json_schema")
            )
        offered = definitions_in(self._recorded("gen_ai.tool.definitions"))
        if not isinstance(request := structured(get("model_request_parameters")), dict):
            return offered
        # Pydantic AI records MCP's annotations only here.
        in_full = definitions_in(request.get("function_tools"))
        hints = {tool.name: tool.read_only for tool in in_full}
        for tool in offered:
            tool.read_only = agreed_hint([tool.read_only, hints.get(tool.name)])
        return offered or in_full

    def documents(self) -> list[str]:
        return texts_in(structured(self.attributes.get("gen_ai.retrieval.documents")), "content", "text")

    def ratings(self) -> list[Rating]:
        return ratings_on(self.span)

    def _messages(self, key: str, default_role: Role) -> list[RawMessage]:
        value = structured(self._recorded(key))
        if not isinstance(value, list):
            return []
        return read_chat([structured(item) for item in value], default_role)

    def _recorded(self, key: str) -> Any:
        if key in self.attributes:
            return self.attributes[key]
        details = (event.attributes for event in self.span.events if event.name == _DETAILS_EVENT)
        return next((attributes[key] for attributes in details if key in attributes), None)
