"""Reads the Vercel AI SDK, which puts one wrapper span around a function's model calls and tool calls."""

from portal.traces.dialects.genai import GenAI
from portal.traces.payloads import definitions_in, model_messages_in, raw_tool_call, read_chat
from portal.traces.span import Span
from portal.traces.span_reader import RawMessage, RawToolCall, SpanKind, ToolDefinition
from portal.traces.values import as_name, as_text, as_tokens, first_of, structured, unquoted

_METADATA = "ai.telemetry.metadata."


class Vercel(GenAI):
    prefixes = (
        *("ai.operationId", "ai.model.", "ai.prompt", "ai.response.", "ai.result.", "ai.usage."),
        *("ai.settings.", "ai.request.", "ai.toolCall.", "ai.schema", "ai.value", "ai.embedding"),
    )
    metadata_prefixes = (_METADATA,)
    session_keys = (f"{_METADATA}sessionId", f"{_METADATA}session_id")
    user_keys = (f"{_METADATA}userId", f"{_METADATA}user_id")
    always_traces_its_calls = True

    @staticmethod
    def kind_of(span: Span) -> SpanKind | None:
        if not (operation := as_name(span.attributes.get("ai.operationId"))):
            return None
        if operation.endswith((".doGenerate", ".doStream")):
            return "model"
        if operation == "ai.toolCall":
            return "tool"
        return "agent" if operation.endswith(("Text", "Object")) else "aside"

    def inputs(self) -> list[RawMessage]:
        if listed := model_messages_in(self.attributes.get("ai.prompt.messages"), "user"):
            return listed
        return model_messages_in(self.attributes.get("ai.prompt"), "user") or super().inputs()

    def outputs(self) -> list[RawMessage]:
        get = self.attributes.get
        texts = (get(f"ai.{stem}.{key}") for stem in ("response", "result") for key in ("text", "object"))
        text = as_text(next(filter(None, texts), None))
        calls = structured(first_of(self.attributes, "ai.response.toolCalls", "ai.result.toolCalls"))
        if not text and not calls:
            return super().outputs()
        return read_chat([{"role": "assistant", "content": text, "tool_calls": calls}])

    def model(self) -> str | None:
        return as_name(first_of(self.attributes, "ai.response.model", "ai.model.id")) or super().model()

    def tokens(self) -> tuple[int | None, int | None]:
        given = as_tokens(first_of(self.attributes, "ai.usage.inputTokens", "ai.usage.promptTokens"))
        made = as_tokens(first_of(self.attributes, "ai.usage.outputTokens", "ai.usage.completionTokens"))
        return super().tokens() if given is None and made is None else (given, made)

    def tool_name(self) -> str:
        return as_name(self.attributes.get("ai.toolCall.name")) or super().tool_name()

    def tool_call(self) -> RawToolCall:
        return raw_tool_call(
            first_of(self.attributes, "ai.toolCall.args", "ai.toolCall.input"),
            unquoted(first_of(self.attributes, "ai.toolCall.result", "ai.toolCall.output")),
            self.attributes.get("ai.toolCall.id"),
        )

    def definitions(self) -> list[ToolDefinition]:
        return definitions_in(self.attributes.get("ai.prompt.tools")) or super().definitions()
