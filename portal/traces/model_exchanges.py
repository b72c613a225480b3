"""Reads a run's model calls: the tools on offer, each request and answer, and why the answer ended."""

import re
from dataclasses import dataclass

from portal.traces.build import as_message
from portal.traces.payloads import agreed_hint, read_only_hint, tools_offered_in
from portal.traces.run import Message
from portal.traces.span import Span
from portal.traces.span_reader import ToolDefinition
from portal.traces.summary import RunOutline
from portal.traces.tree import Node, build_tree
from portal.traces.values import as_text, first_of, safe_optional, safe_text, safe_value


@dataclass(slots=True)
class ModelExchange:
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
    """One definition for each tool name. What a model was offered wins, and tool spans fill in the rest."""
    work = [node for node in build_tree(spans) if node.is_work]
    tools: dict[str, ToolDefinition] = {}
    for node in sorted(work, key=lambda node: node.kind != "model"):
        for found in node.reader.definitions():
            name = safe_text(found.name)
            tool = tools.setdefault(name, ToolDefinition(name, None, None))
            tool.description = tool.description or safe_optional(found.description)
            if tool.parameters is None:
                tool.parameters = safe_value(found.parameters)
            tool.read_only = agreed_hint([tool.read_only, found.read_only])
    for node in work:
        if node.kind == "tool" and (hint := read_only_hint(node.reader.tool_metadata())) is not None:
            name = safe_text(node.reader.tool_name())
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
    return tools_offered_in(first_of(span.attributes, "traceloop.entity.output", "output.value"))


def model_exchanges(spans: list[Span]) -> list[ModelExchange]:
    """Lists each model call once, oldest first."""
    outline = RunOutline(spans)
    if outline.transcript_span:
        messages = [as_message(said) for said in outline.transcript.messages]
        model, tools = _model([outline.transcript_span]), _offered([outline.transcript_span])
        return [
            ModelExchange(None, model, messages[:index], [message], tools, top_level=True)
            for index, message in enumerate(messages)
            if message.role == "assistant"
        ]
    exchanges = []
    for call in outline.models.calls:
        speaking, records = outline.models.with_messages(call), outline.models.records(call)
        exchanges.append(
            ModelExchange(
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
    return safe_optional(next(filter(None, (node.reader.model() for node in records)), None))


def _offered(records: list[Node]) -> list[str] | None:
    tools = next(filter(None, (node.reader.definitions() for node in records)), None)
    return [safe_text(tool.name) for tool in tools] if tools else None


# The finish reasons of a cut answer in OpenAI's two APIs, Anthropic's, Gemini's and the Vercel AI SDK.
_REASON = "length|model_length|max_tokens|max_output_tokens|content[-_]filter|safety"
_NAME = r"(?:finish_?reasons?|stop_?reason|incomplete_details)"
_OWN_KEY = re.compile(rf"(?i){_NAME}$")
_OWN_VALUE = re.compile(rf"(?i)\b(?:{_REASON})\b")
# These hold the provider's whole response as JSON. Quotes in the answer's own text are escaped there, so the
# text cannot match.
_RESPONSE_KEYS = ("output.value", "gen_ai.output.messages")
_IN_RESPONSE = re.compile(rf'(?i)"{_NAME}":\s*(?:\{{\s*"reason":\s*)?"(?:{_REASON})"')
_IN_BYTES = re.compile(rf"(?s)eason.{{0,24}}?(?i:{_REASON})".encode())


def may_hold_a_cut(protobuf: bytes) -> bool:
    """A quick test on stored bytes, which is true whenever `ends_cut_off` would be true of their spans."""
    return bool(_IN_BYTES.search(protobuf))


def ends_cut_off(spans: list[Span]) -> bool:
    """Whether a token limit or a content filter ended the last model call, or the one that answered."""
    outline = RunOutline(spans)
    models, answer = outline.models, outline.transcript.output or ""
    calls = [call for call in models.calls if call.top_level]
    for call in calls:
        said = [each.text.strip() for each in models.with_messages(call).outputs if each.text]
        counts = call is calls[-1] or any(is_the_answer(text, answer) for text in said)
        if counts and any(_was_cut(node.span) for node in models.records(call)):
            return True
    return False


def is_the_answer(text: str, answer: str) -> bool:
    """Whether the agent's answer is or quotes this text. One quoted word is only a label that it used."""
    return text == answer.strip() or (" " in text and text in answer)


def _was_cut(span: Span) -> bool:
    fields = [*span.attributes.items(), *(item for event in span.events for item in event.attributes.items())]
    own = (as_text(value) or "" for key, value in fields if _OWN_KEY.search(key))
    responses = (as_text(value) or "" for key, value in fields if key in _RESPONSE_KEYS)
    return any(map(_OWN_VALUE.search, own)) or any(map(_IN_RESPONSE.search, responses))
