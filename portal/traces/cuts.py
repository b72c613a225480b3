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
_CLOSERS = {"{": "}", "[": "]"}


def has_cut_value(span: Span) -> bool:
    get = span.attributes.get
    in_events = (event.attributes.get(key) for event in span.events for key in ("content", "message"))
    return any(_is_open(get(key), ("{", "[")) for key in _ALWAYS_JSON) or any(
        # Prose may start with a bracket too, but hardly like this.
        _is_open(value, ('{"', '[{"'))
        for value in (*map(get, _MAYBE_JSON), *in_events)
    )


def _is_open(value: object, starts: tuple[str, ...]) -> bool:
    if not isinstance(value, str) or not value.startswith(starts):
        return False
    return not value.rstrip().endswith(_CLOSERS[value[0]])
