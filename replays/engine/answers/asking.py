"""What the agent asks of a model, in either of OpenAI's two APIs."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from portal.traces.build import as_message
from portal.traces.payloads import definitions_in, read_chat
from portal.traces.run import Message
from portal.traces.span_reader import ToolDefinition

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
