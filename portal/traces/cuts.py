"""Values that the sender cut short, which shows where JSON opens and never closes."""

from portal.traces.span import Span

_ALWAYS_JSON = (
    *("gen_ai.input.messages", "gen_ai.output.messages", "gen_ai.tool.definitions"),
    *("gen_ai.tool.call.arguments", "traceloop.entity.input", "traceloop.entity.output"),
    *("ai.prompt", "ai.prompt.messages", "ai.response.toolCalls", "ai.toolCall.args", "ai.toolCall.result"),
    *(
        f"gcp.vertex.agent.{key}"
        for key in ("llm_request", "llm_response", "tool_call_args", "tool_response")
    ),
)
_MAYBE_JSON = (
    *("input.value", "output.value", "gen_ai.tool.call.result"),
    *("langfuse.observation.input", "langfuse.observation.output"),
)
# Prose may start with a bracket too, but hardly like this.
_SURE_STARTS = ('{"', '[{"')
_STARTS = dict.fromkeys(_ALWAYS_JSON, ("{", "[")) | dict.fromkeys(_MAYBE_JSON, _SURE_STARTS)
_KEYS = frozenset(_STARTS)


def has_cut_value(span: Span) -> bool:
    for key in _KEYS.intersection(span.attributes):
        if _is_open(span.attributes[key], _STARTS[key]):
            return True
    return bool(span.events) and any(
        _is_open(event.attributes.get(key), _SURE_STARTS)
        for event in span.events
        for key in ("content", "message")
    )


def _is_open(value: object, starts: tuple[str, ...]) -> bool:
    if not isinstance(value, str) or not value.startswith(starts):
        return False
    return not value.rstrip().endswith("}" if value[0] == "{" else "]")
