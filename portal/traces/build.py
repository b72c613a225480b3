"""Spans to a Run. The result is the same for any order of spans, and with repeats."""

from dataclasses import fields, replace

from portal.traces.context import assemble_context
from portal.traces.gaps import find_gaps
from portal.traces.model_calls import ModelCalls
from portal.traces.outline import Outline
from portal.traces.payloads import tool_arguments
from portal.traces.reading import Said
from portal.traces.run import (
    ContextSource,
    Message,
    Run,
    RunSummary,
    RunWithCalls,
    Step,
    StepKind,
    ToolRequest,
)
from portal.traces.span import Span
from portal.traces.tool_calls import (
    calls_in_conversation,
    may_report_a_failure,
    read_tool_calls,
    self_contained_calls,
    tool_spans,
)
from portal.traces.tree import Node, build_tree
from portal.traces.values import safe_attributes, safe_optional, safe_text, safe_value

_SUMMARY_FIELDS = [field.name for field in fields(RunSummary)]
_STEP_KINDS: dict[str, StepKind] = {"agent": "agent", "tool": "tool", "retrieval": "retrieval"}


def summarise(run_id: str, spans: list[Span]) -> RunSummary:
    return Outline(spans).summary(run_id)


def with_calls(summary: RunSummary, spans: list[Span]) -> RunWithCalls:
    """The summary must be that of these spans."""
    work = [node for node in build_tree(spans) if node.is_work]
    tools = tool_spans(work)
    if not tools:
        calls = build_run(summary.run_id, spans).tool_calls
    elif (whole := self_contained_calls(tools)) and not any(
        may_report_a_failure(node) for node in work if node.kind == "model"
    ):
        calls = whole
    else:
        models = ModelCalls(work)
        calls, _ = read_tool_calls(tools, [models.with_messages(call) for call in models.calls])
    return RunWithCalls(**{name: getattr(summary, name) for name in _SUMMARY_FIELDS}, tool_calls=calls)


def build_run(run_id: str, spans: list[Span]) -> Run:
    outline = Outline(spans)
    summary, transcript = outline.summary(run_id), outline.transcript
    speaking = {call: outline.models.with_messages(call) for call in outline.models.calls}
    tool_calls, requests_without_span = read_tool_calls(outline.tools, list(speaking.values()))
    if outline.whole and not outline.tools:
        tool_calls = calls_in_conversation(transcript.messages)
    documents = {
        node: [safe_text(text) for text in node.reading.documents()]
        for node in outline.work
        if node.kind == "retrieval"
    }
    context = assemble_context(
        {call: node.inputs for call, node in speaking.items()},
        list(zip(outline.tools, tool_calls, strict=False)),
        documents,
        transcript,
    )
    span_ids = {node.span.span_id for node in outline.nodes}
    run = Run(
        **{name: getattr(summary, name) for name in _SUMMARY_FIELDS},
        messages=[
            as_message(said, index < transcript.turn_start) for index, said in enumerate(transcript.messages)
        ],
        tool_calls=tool_calls,
        steps=[_step(node, outline, context.get(node), documents.get(node, [])) for node in outline.nodes],
        feedback=[rating.feedback for rating in outline.ratings],
        orphan_spans=sum(
            node.span.parent_span_id is not None and node.span.parent_span_id not in span_ids
            for node in outline.work
        ),
        missing=[],
    )
    run.missing = find_gaps(
        run,
        outline,
        requests_without_span=requests_without_span,
        empty_retrieval=any(not texts and not node.error for node, texts in documents.items()),
    )
    return run


def as_message(said: Said, before_this_turn: bool = False) -> Message:
    return Message(
        role=said.role,
        content=safe_optional(said.text),
        images=[
            replace(image, mime=safe_optional(image.mime), url=safe_optional(image.url))
            for image in said.images
        ],
        earlier=before_this_turn and said.role != "system",
        requests=[
            ToolRequest(
                name=safe_text(request.name),
                arguments=safe_value(tool_arguments(request.arguments)),
                call_id=safe_optional(request.call_id),
            )
            for request in said.requests
        ],
        call_id=safe_optional(said.call_id),
    )


def _step(node: Node, outline: Outline, context: list[ContextSource] | None, documents: list[str]) -> Step:
    span = node.span
    kind = _STEP_KINDS.get(node.kind, "other") if node.is_work else "other"
    return Step(
        span_id=span.span_id,
        parent_span_id=span.parent_span_id,
        depth=node.depth,
        kind="feedback" if node.is_feedback else kind if context is None else "model",
        name=safe_text(span.name),
        start_time_unix_nano=span.start or None,
        duration_ms=span.duration_ms,
        error=safe_optional(node.error),
        model=safe_optional(node.reading.model()),
        input_tokens=outline.models.input_tokens.get(node),
        output_tokens=outline.models.output_tokens.get(node),
        context=context or [],
        documents=documents,
        attributes=safe_attributes(span.attributes),
    )
