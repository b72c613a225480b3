"""Reads Langfuse's attributes, which fill the gaps of the dialect that a span was first written in."""

from typing import Any

from portal.traces.payloads import (
    definitions_in,
    messages_in,
    model_messages_in,
    raw_tool_call,
    tools_offered_in,
)
from portal.traces.span import NO_REASON, Span
from portal.traces.span_reader import Rating, RawMessage, RawToolCall, SpanKind, SpanReader, ToolDefinition
from portal.traces.values import (
    as_name,
    as_text,
    as_tokens,
    first_of,
    mapping,
    structured,
    texts_in,
    unquoted,
)

_OBSERVATION = "langfuse.observation."
TYPE = f"{_OBSERVATION}type"
_KINDS: dict[str, SpanKind] = {
    "generation": "model",
    "tool": "tool",
    "agent": "agent",
    "chain": "chain",
    "retriever": "retrieval",
    "evaluator": "evaluator",
    "embedding": "aside",
    "guardrail": "aside",
    "event": "aside",
}
_INPUT_TOTALS = ("input", "input_tokens", "prompt_tokens", "promptTokens")
_OUTPUT_TOTALS = ("output", "output_tokens", "completion_tokens", "completionTokens")


class Langfuse(SpanReader):
    prefixes = (
        *(_OBSERVATION + key for key in ("type", "input", "output", "level", "status_", "model.", "prompt.")),
        *(_OBSERVATION + key for key in ("usage_", "cost_", "completion_", "tool")),
        *("langfuse.trace.input", "langfuse.trace.output", "langfuse.internal."),
    )
    metadata_prefixes = ("langfuse.trace.metadata.", f"{_OBSERVATION}metadata.")
    session_keys = ("langfuse.session.id",)
    user_keys = ("langfuse.user.id",)

    def __init__(self, original: SpanReader) -> None:
        span, self.original = original.span, original
        # Langfuse guesses a type, and takes some wrappers for generations.
        super().__init__(span, (self.kind_of(span) or "plain") if original.kind == "plain" else original.kind)
        self.always_traces_its_calls = original.always_traces_its_calls
        self.may_be_a_tool = original.kind == "plain" and _type(span) == "span"

    @staticmethod
    def kind_of(span: Span) -> SpanKind | None:
        has_content = f"{_OBSERVATION}input" in span.attributes or f"{_OBSERVATION}output" in span.attributes
        return _KINDS.get(_type(span), "chain" if has_content else None)

    def inputs(self) -> list[RawMessage]:
        if original := self.original.inputs():
            return original
        value = self._value("input")
        if isinstance(value, list):
            value = [item for item in value if not _offered_tool(item)]
        return model_messages_in(value, "user") if self.kind == "model" else messages_in(value, "user")

    def outputs(self) -> list[RawMessage]:
        read = model_messages_in if self.kind == "model" else messages_in
        return self.original.outputs() or read(self._value("output"), "assistant")

    def raw_exchange(self) -> tuple[str | None, str | None]:
        given, made = self.original.raw_exchange()
        return given or as_text(self._value("input")), made or as_text(self._value("output"))

    def model(self) -> str | None:
        return self.original.model() or as_name(self.attributes.get(f"{_OBSERVATION}model.name"))

    def tokens(self) -> tuple[int | None, int | None]:
        if (original := self.original.tokens()) != (None, None):
            return original
        return _tokens(mapping(structured(self.attributes.get(f"{_OBSERVATION}usage_details"))))

    def tool_name(self) -> str:
        return self.original.tool_name()

    def tool_call(self) -> RawToolCall:
        ran = self.original.tool_call()
        own = raw_tool_call(self._value("input"), self._value("output"), None)
        return RawToolCall(
            arguments=own.arguments if ran.arguments is None else ran.arguments,
            result=own.result if ran.result is None else ran.result,
            call_id=ran.call_id or own.call_id,
            error=ran.error or own.error,
        )

    def definitions(self) -> list[ToolDefinition]:
        if (original := self.original.definitions()) or self.kind != "model":
            return original
        value = self._value("input")
        listed = [_offered_tool(item) for item in value] if isinstance(value, list) else []
        parameters = self.attributes.get(f"{_OBSERVATION}model.parameters")
        return definitions_in(listed) or tools_offered_in(value) or tools_offered_in(parameters)

    def tool_metadata(self) -> Any:
        key = f"{_OBSERVATION}metadata"
        flat = {
            name.removeprefix(f"{key}."): v
            for name, v in self.attributes.items()
            if name.startswith(f"{key}.")
        }
        return flat or self.attributes.get(key) or self.original.tool_metadata() or super().tool_metadata()

    def documents(self) -> list[str]:
        found = self._value("output")
        items = first_of(found, "documents", "results") if isinstance(found, dict) else found
        return self.original.documents() or texts_in(items, "page_content", "pageContent", "content", "text")

    def ratings(self) -> list[Rating]:
        return self.original.ratings()

    def error(self) -> str | None:
        if self.attributes.get(f"{_OBSERVATION}level") != "ERROR":
            return self.original.error() or super().error()
        return as_name(self.attributes.get(f"{_OBSERVATION}status_message")) or self.span.error() or NO_REASON

    def session_id(self) -> str | None:
        return self.original.session_id()

    def _value(self, side: str) -> Any:
        value = self.attributes.get(_OBSERVATION + side)
        # The trace's input and output belong to the root span only.
        if value is None and self.span.parent_span_id is None and self.kind != "tool":
            value = self.attributes.get(f"langfuse.trace.{side}")
        return structured(unquoted(value))


def _type(span: Span) -> str:
    return (as_name(span.attributes.get(TYPE)) or "").lower()


def _offered_tool(item: Any) -> dict[str, Any] | None:
    """The LangChain callback lists each tool on offer as if it were a tool's message."""
    if isinstance(item, dict) and item.get("role") == "tool" and not item.get("tool_call_id"):
        content = item.get("content")
        if isinstance(content, dict) and ("function" in content or content.keys() >= {"name", "description"}):
            return content
    return None


def _tokens(usage: dict[str, Any]) -> tuple[int | None, int | None]:
    """Adds details such as cached input to the counts, unless the total shows that they are included."""
    given, made = (as_tokens(first_of(usage, *keys)) for keys in (_INPUT_TOTALS, _OUTPUT_TOTALS))
    if as_tokens(first_of(usage, "total", "total_tokens")) == (given or 0) + (made or 0):
        return given, made
    details = {
        key: as_tokens(n) or 0 for key, n in usage.items() if key not in _INPUT_TOTALS + _OUTPUT_TOTALS
    }
    return (
        None if given is None else given + sum(n for key, n in details.items() if "input" in key),
        None if made is None else made + sum(n for key, n in details.items() if "output" in key),
    )
