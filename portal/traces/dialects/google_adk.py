"""Reads Google's Agent Development Kit, which records requests and responses as Gemini's JSON."""

from portal.traces.dialects.genai import GenAI
from portal.traces.payloads import model_messages_in, out_of_blocks, raw_tool_call, tools_offered_in
from portal.traces.span import NO_REASON, Span
from portal.traces.span_reader import RawMessage, RawToolCall, SpanKind, ToolDefinition
from portal.traces.values import as_name, as_text, mapping, structured

_ADK = "gcp.vertex.agent."
_REQUEST, _RESPONSE = f"{_ADK}llm_request", f"{_ADK}llm_response"
_ARGUMENTS, _RESULT = f"{_ADK}tool_call_args", f"{_ADK}tool_response"
_PLACEHOLDERS = ("<not specified>", "<not serializable>")


class GoogleADK(GenAI):
    prefixes = (_ADK,)
    session_keys = (f"{_ADK}session_id",)

    @staticmethod
    def kind_of(span: Span) -> SpanKind | None:
        attributes = span.attributes
        # Parallel calls get a span each, and then one more that repeats them all.
        if attributes.get("gen_ai.tool.name") == "(merged tools)":
            return "aside"
        if _ARGUMENTS in attributes:
            return "tool"
        if _REQUEST not in attributes:
            return None
        if attributes.get("gen_ai.operation.name") == "execute_tool":
            return "tool"
        return "aside" if _RESULT in attributes else "model"

    def inputs(self) -> list[RawMessage]:
        return model_messages_in(self.attributes.get(_REQUEST), "user") or super().inputs()

    def outputs(self) -> list[RawMessage]:
        return model_messages_in(self.attributes.get(_RESPONSE), "assistant") or super().outputs()

    def tool_name(self) -> str:
        if "gen_ai.tool.name" not in self.attributes and self.span.name.startswith("tool_call ["):
            return self.span.name.removeprefix("tool_call [").removesuffix("]")
        return super().tool_name()

    def tool_call(self) -> RawToolCall:
        if (current := super().tool_call()).arguments is not None:
            return current
        arguments, result = self.attributes.get(_ARGUMENTS), mapping(structured(self.attributes.get(_RESULT)))
        # With content capture off, both are written as empty objects.
        if arguments == self.attributes.get(_RESULT) == "{}":
            arguments = None
        call_id = self.attributes.get("gen_ai.tool.call.id")
        ran = raw_tool_call(arguments, result or None, None if call_id in _PLACEHOLDERS else call_id)
        if result.get("result") in _PLACEHOLDERS:
            ran.result = None
        # An MCP server's answer comes in the protocol's own envelope.
        elif "isError" in result and isinstance(text := out_of_blocks(result.get("content")), str):
            ran.result = structured(text)
            ran.error = (text or NO_REASON) if result["isError"] is True else None
        return ran

    def definitions(self) -> list[ToolDefinition]:
        return tools_offered_in(self.attributes.get(_REQUEST)) or super().definitions()

    def error(self) -> str | None:
        if (error := super().error()) or self.kind != "model":
            return error
        response = mapping(structured(self.attributes.get(_RESPONSE)))
        return as_text(response.get("error_message")) or as_name(response.get("error_code"))
