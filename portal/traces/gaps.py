"""Finds what the instrumentation failed to record, and says how to record it."""

from portal.traces.run import Gap, Run
from portal.traces.span import Span
from portal.traces.summary import MAX_ATTRIBUTE_CHARACTERS, MAX_ATTRIBUTES, RunOutline
from portal.traces.values import REDACTED

# No message holds a count or a name, so that the gaps of many runs can be grouped.
MESSAGES = {
    "no_agent_activity": "No span is an agent, model, tool or retrieval step. "
    "Instrument the agent with OpenInference or the OpenTelemetry GenAI conventions.",
    "transcript_only": "A chat transcript records no times, tokens or steps, so those are unknown. "
    "Send traces to see them.",
    "unknown_speaker": "Some messages were left out, since their role does not say who spoke. "
    "Give each message the role user, assistant, system or tool.",
    "unread_tool_call": "A tool call names no tool, so it was left out and no check can see it. "
    'Write each call as {"name": ..., "arguments": ...} in its message\'s tool_calls.',
    "root_missing": "The root span has not arrived, so the run may be incomplete. "
    "Flush the exporter before the process exits, and export the calling service's spans too.",
    "orphan_spans": "Some spans name a parent that is not in the trace. "
    "Check that no sampler or filter drops spans from the middle of a trace.",
    "no_times": "Some spans lack a start or end time, so their order and duration are unknown. Set both.",
    "no_model_calls": "No model call was recorded. If the agent made one, instrument its model client.",
    "no_messages": "A model call has no readable messages. Turn on content capture (for GenAI, "
    "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT), have it written to spans, "
    "and do not cut values short.",
    "no_model_answer": "A model call's answer was not recorded, so it cannot be replayed. "
    "Record the output messages, also of streamed calls.",
    "no_input": "The person's message was not recorded. "
    "Set input.value or gen_ai.input.messages on the root span.",
    "no_output": "No answer was recorded. Set output.value or gen_ai.output.messages on the root span.",
    "no_tokens": "A model call has no token counts, so totals are unknown or too low. "
    "Record llm.token_count.* or gen_ai.usage.*; when streaming, ask the provider to include usage.",
    "no_session_id": "There is no session id, so the conversation is inferred from the message history. "
    "Set session.id or gen_ai.conversation.id.",
    "no_tool_spans": "The model asked for a tool call that no span records, so whether it ran is unknown. "
    "Give each tool call a TOOL or execute_tool span.",
    "no_tool_arguments": "A tool call has no arguments. Record input.value or gen_ai.tool.call.arguments.",
    "no_tool_result": "A tool call has no result. Record output.value or gen_ai.tool.call.result.",
    "no_documents": "A retrieval step has no document text: it found nothing, or did not record it. "
    "Record retrieval.documents.N.document.content or gen_ai.retrieval.documents.",
    "redacted": "The instrumentation hid some content. "
    "To score it, turn off the OPENINFERENCE_HIDE_* settings.",
    "dropped_attributes": "The sender dropped attributes or events from a span. "
    "Raise OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT and OTEL_SPAN_EVENT_COUNT_LIMIT, which are 128 by default.",
    "cut_values": "A recorded value is JSON that stops short, so part of it is lost. "
    "Raise or unset OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT and any length limit of the instrumentation.",
    "attributes_left_out": f"Some attributes are only on their steps: a run keeps {MAX_ATTRIBUTES}, of up to "
    f"{MAX_ATTRIBUTE_CHARACTERS} characters each. Put short ones that rules need on the root span.",
    "non_finite_score": "A feedback score is not a finite number and counts as missing. "
    "Leave the score out when an evaluation fails.",
}


def find_gaps(
    run: Run, outline: RunOutline, *, requests_without_span: int, empty_retrieval: bool
) -> list[Gap]:
    work, models, active = outline.work, outline.models, outline.has_agent_activity
    traced = outline.transcript_span is None
    answered = [call for call in models.calls if not call.error]
    speaking = [models.with_messages(call) for call in answered]
    found = {
        "no_agent_activity": not active,
        "transcript_only": outline.transcript_span,
        "unknown_speaker": outline.conversation and outline.conversation.unknown_speaker,
        "unread_tool_call": outline.conversation and outline.conversation.unread_call,
        "root_missing": not run.has_root,
        "orphan_spans": run.has_root and run.orphan_spans,
        "no_times": traced and any(node.span.duration_ms is None for node in work),
        "no_model_calls": traced and active and not models.calls,
        "no_messages": any(not node.inputs for node in speaking),
        "no_model_answer": any(node.inputs and not node.outputs for node in speaking),
        "no_input": active and run.input is None,
        "no_output": active and run.output is None and not outline.failed(),
        "no_tokens": any(
            models.input_tokens.keys().isdisjoint([call.enclosing_call, *models.records(call)])
            for call in answered
        ),
        "no_session_id": traced and active and run.session_id is None,
        "no_tool_spans": requests_without_span,
        "no_tool_arguments": any(call.arguments is None for call in run.tool_calls),
        "no_tool_result": any(call.result is None and call.error is None for call in run.tool_calls),
        "no_documents": empty_retrieval,
        "redacted": any(REDACTED in node.span.attributes.values() for node in work),
        "dropped_attributes": any(node.span.dropped_attributes for node in work),
        "cut_values": any(has_cut_value(node.span) for node in work),
        "attributes_left_out": outline.attributes_left_out,
        "non_finite_score": any(rating.score_was_unusable for rating in outline.ratings),
    }
    return [Gap(code=code, message=message) for code, message in MESSAGES.items() if found[code]]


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
_JSON_KEYS = frozenset(_STARTS)


def has_cut_value(span: Span) -> bool:
    """Whether the sender cut a value short, which shows as JSON that opens and never closes."""
    for key in _JSON_KEYS.intersection(span.attributes):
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
