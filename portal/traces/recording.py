"""What a replay needs of a run, in any dialect: its tools, and each model request with its answer."""

from dataclasses import dataclass

from portal.traces.build import as_message
from portal.traces.chat import first_of
from portal.traces.definitions import agreed_hint, offered_in, read_only_hint
from portal.traces.outline import Outline
from portal.traces.reading import ToolDefinition
from portal.traces.run import Message
from portal.traces.span import Span
from portal.traces.tree import Node, build_tree
from portal.traces.values import safe_optional, safe_text, safe_value

__all__ = ["Exchange", "ToolDefinition", "model_exchanges", "tool_definitions"]


@dataclass(slots=True)
class Exchange:
    """One model call. None of its messages is marked `earlier`."""

    # None in a transcript, which has no span for a call.
    span_id: str | None
    model: str | None
    messages: list[Message]
    answer: list[Message]
    # The names of the tools on offer; None when the trace does not say.
    tools: list[str] | None
    # False for a call made by a tool, a retriever or a guardrail.
    top_level: bool


def tool_definitions(spans: list[Span]) -> list[ToolDefinition]:
    """One for each name. What a model was offered wins, and tool spans fill in what that lacks."""
    work = [node for node in build_tree(spans) if node.is_work]
    tools: dict[str, ToolDefinition] = {}
    for node in sorted(work, key=lambda node: node.kind != "model"):
        for found in node.reading.definitions():
            name = safe_text(found.name)
            tool = tools.setdefault(name, ToolDefinition(name, None, None))
            tool.description = tool.description or safe_optional(found.description)
            if tool.parameters is None:
                tool.parameters = safe_value(found.parameters)
            tool.read_only = agreed_hint([tool.read_only, found.read_only])
    for node in work:
        if node.kind == "tool" and (hint := read_only_hint(node.reading.tool_metadata())) is not None:
            name = safe_text(node.reading.tool_name())
            tool = tools.setdefault(name, ToolDefinition(name, None, None))
            tool.read_only = agreed_hint([tool.read_only, hint])
    # A server may list tools that the agent is never offered.
    for found in (found for node in work for found in _listed_by_a_server(node.span)):
        if known := tools.get(safe_text(found.name)):
            known.read_only = agreed_hint([known.read_only, found.read_only])
    return list(tools.values())


def _listed_by_a_server(span: Span) -> list[ToolDefinition]:
    if not span.name.startswith("tools/list"):
        return []
    return offered_in(first_of(span.attributes, "traceloop.entity.output", "output.value"))


def model_exchanges(spans: list[Span]) -> list[Exchange]:
    """Each counted model call once, oldest first."""
    outline = Outline(spans)
    if outline.whole:
        messages = [as_message(said) for said in outline.transcript.messages]
        model, tools = _model([outline.whole]), _offered([outline.whole])
        return [
            Exchange(None, model, messages[:index], [message], tools, top_level=True)
            for index, message in enumerate(messages)
            if message.role == "assistant"
        ]
    exchanges = []
    for call in outline.models.calls:
        speaking, records = outline.models.with_messages(call), outline.models.records(call)
        exchanges.append(
            Exchange(
                span_id=call.span.span_id,
                model=_model(records),
                messages=[as_message(said) for said in speaking.inputs],
                answer=[as_message(said) for said in speaking.outputs],
                tools=_offered(records),
                top_level=call.top_level,
            )
        )
    return exchanges


def _model(records: list[Node]) -> str | None:
    return safe_optional(next(filter(None, (node.reading.model() for node in records)), None))


def _offered(records: list[Node]) -> list[str] | None:
    tools = next(filter(None, (node.reading.definitions() for node in records)), None)
    return [safe_text(tool.name) for tool in tools] if tools else None
