"""What OpenAI's two APIs have in common: their tools, their usage and their errors."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from portal.gateway.replies import member, parse_json, read_usage, token_count
from portal.traces.payloads import definitions_in
from portal.traces.span_reader import ToolDefinition
from replays.engine.model_proxy.apis.interface import Document, ModelResponse, objects
from replays.engine.spending import ItemizedUsage

# Tools of these types are known by a name that the agent chose. Any other is known by its type.
_NAMED = (None, "function", "custom")


def tool_names(body: Document) -> list[str]:
    names = []
    for tool in _tools(body):
        kind = tool.get("type")
        fields = inner if kind in _NAMED and isinstance(inner := tool.get(kind or "function"), dict) else tool
        names.append(str(fields.get("name") if kind in _NAMED else f"hosted:{kind}"))
    if body.get("web_search_options") is not None:
        names.append("hosted:web_search")
    return list(dict.fromkeys(names))


def functions_in(body: Document) -> list[ToolDefinition]:
    return definitions_in([tool for tool in _tools(body) if tool.get("type") in _NAMED])


def _tools(body: Document) -> Iterator[Document]:
    # An input item can add tools in the middle of a conversation.
    holders = [body, *(item for item in objects(body.get("input")) if item.get("type") != "mcp_list_tools")]
    for tool in [*objects(body.get("functions")), *(t for h in holders for t in objects(h.get("tools")))]:
        yield from objects(tool.get("tools")) if tool.get("type") == "namespace" else [tool]


class OpenAiResponse(ModelResponse):
    def _read_usage(self, text: bytes, *path: str) -> None:
        """Parses the text again, with its numbers as decimals, since it may hold a cost."""
        exact = member(parse_json(text), *path)
        if not isinstance(used := member(exact, "usage"), dict):
            return
        named = {"prompt_tokens": used.get("input_tokens"), "completion_tokens": used.get("output_tokens")}
        totals = asdict(read_usage({"usage": named | used}))
        if "data" in exact and totals["output_tokens"] is None:
            # Embeddings have no output tokens to report.
            totals["output_tokens"] = 0
        read = used.get("prompt_tokens_details") or used.get("input_tokens_details")
        written = used.get("completion_tokens_details") or used.get("output_tokens_details")
        self.usage = ItemizedUsage(
            **totals,
            cached_tokens=token_count(member(read, "cached_tokens")),
            cache_write_tokens=token_count(member(read, "cache_write_tokens")),
            thinking_tokens=token_count(member(written, "reasoning_tokens")),
        )

    def _read_error(self, document: Document, event: bytes = b"") -> None:
        is_error = "error" in (document.get("type"), document.get("object"))
        is_named = b"event: error" in event.splitlines()
        if document.get("error") or document.get("status") == "failed" or is_error or is_named:
            self._note(document.get("error") or document)

    def _note(self, error: Any) -> None:
        self._note_error(error, member(error, "code"), member(error, "type"))
        if self.error_code == "content_filter":
            # Azure's filter stops a prompt with HTTP 400.
            self.stopped_by = "filter"
