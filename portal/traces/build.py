"""Builds a whole `Run` from spans, including the sources of each model step's context."""

from collections import defaultdict, deque
from dataclasses import fields, replace

from portal.traces.gaps import find_gaps
from portal.traces.payloads import tool_arguments
from portal.traces.run import (
    ContextSource,
    Message,
    Run,
    RunSummary,
    RunWithCalls,
    SourceKind,
    Step,
    StepKind,
    ToolCall,
    ToolRequest,
)
from portal.traces.span import Span
from portal.traces.span_reader import RawMessage
from portal.traces.summary import RunOutline
from portal.traces.tool_calls import (
    calls_in_conversation,
    fingerprint,
    may_report_a_failure,
    read_tool_calls,
    self_contained_calls,
    tool_spans,
)
from portal.traces.transcript import Transcript, is_observation
from portal.traces.tree import ModelCallIndex, Node, build_tree, in_time_order
from portal.traces.values import as_text, safe_attributes, safe_optional, safe_text, safe_value, structured

EXCERPT_CHARACTERS = 200
# A shorter text could be in a prompt by chance.
_SHORTEST_DOCUMENT = 20
_DOCUMENTS_SEARCHED = 100


def assemble_context(
    models: dict[Node, list[RawMessage]],
    tools: list[tuple[Node, ToolCall]],
    documents: dict[Node, list[str]],
    transcript: Transcript,
) -> dict[Node, list[ContextSource]]:
    """Lists what each model call was given. `models` and `tools` are oldest first.

    A source names its step only on evidence: a call id, or text that matches that step's output and no other.
    """
    finder = _SourceFinder(transcript)
    calls, retrievals = deque(tools), deque(sorted(documents, key=in_time_order))
    context = {}
    for node, inputs in models.items():
        while calls and calls[0][0].span.start <= node.span.start:
            finder.add_call(calls.popleft()[1])
        while retrievals and retrievals[0].span.start <= node.span.start:
            retrieval = retrievals.popleft()
            finder.documents.extend((text.strip(), retrieval) for text in documents[retrieval])
        context[node] = finder.sources(inputs, node.top_level)
    return context


class _SourceFinder:
    def __init__(self, transcript: Transcript) -> None:
        self.input = transcript.input
        self.history = [
            said for said in transcript.messages[: transcript.turn_start] if said.role != "system"
        ]
        self.person = {said.text for said in transcript.messages if said.role == "user"}
        self.by_id: dict[str | None, list[ToolCall]] = defaultdict(list)
        self.by_result: dict[str, list[ToolCall]] = defaultdict(list)
        self.not_compared: list[ToolCall] = []
        self.documents: deque[tuple[str, Node]] = deque(maxlen=_DOCUMENTS_SEARCHED)
        # A cache for `safe_text`, since each model call repeats most of the messages of the one before.
        self.safe: dict[str, str] = {}

    def add_call(self, call: ToolCall) -> None:
        self.by_id[call.call_id].append(call)
        self.not_compared.append(call)

    def sources(self, inputs: list[RawMessage], top_level: bool) -> list[ContextSource]:
        sources = []
        requested: dict[str | None, str] = {}
        history = iter(self.history if top_level else ())
        expected = next(history, None)
        for said in inputs:
            earlier = expected is not None and (said.role, said.text) == (expected.role, expected.text)
            if earlier:
                expected = next(history, None)
            elif said.role != "system":
                expected = None
            for request in said.requests:
                requested[request.call_id] = request.name
            kind, text = self._kind(said, top_level), self._text(said)
            name = span_id = None
            if kind == "tool_result":
                name = requested.get(said.call_id) if said.call_id else None
                if not earlier and (call := self._call_behind(said.call_id, text)):
                    name, span_id = call.name, call.span_id
            sources.append(_context_source(kind, text, earlier, name, span_id))
            if self.documents and not earlier and kind != "agent":
                sources += self._documents_in(text)
        return sources

    def _kind(self, said: RawMessage, top_level: bool) -> SourceKind:
        if said.role == "system":
            return "instructions"
        if said.role == "assistant":
            return "agent"
        if said.role == "tool" or (is_observation(said) and said.text not in self.person):
            return "tool_result"
        if not top_level:
            return "agent"
        quotes_person = said.text in self.person or (self.input and self.input in (said.text or ""))
        return "person" if quotes_person else "instructions"

    def _text(self, said: RawMessage) -> str:
        text = said.text or ""
        if said.requests or said.images:
            requests = [f"{request.name}({as_text(request.arguments) or ''})" for request in said.requests]
            text = "\n".join([text, *requests, *["[image]"] * len(said.images)]).lstrip("\n")
        if text not in self.safe:
            self.safe[text] = safe_text(text)
        return self.safe[text]

    def _call_behind(self, call_id: str | None, text: str) -> ToolCall | None:
        if call_id and len(same_id := self.by_id.get(call_id, [])) == 1:
            return same_id[0]
        for call in self.not_compared:
            if call.result is not None:
                self.by_result[fingerprint(call.result)].append(call)
        self.not_compared.clear()
        result = structured(text.removeprefix("Observation:").removeprefix(" "))
        same = self.by_result.get(fingerprint(result), [])
        return same[0] if len(same) == 1 and (not call_id or same[0].call_id in (None, call_id)) else None

    def _documents_in(self, prompt: str) -> list[ContextSource]:
        # Where a reranker passed a document on, the later step is the one that supplied it.
        found = {
            text: node for text, node in self.documents if len(text) >= _SHORTEST_DOCUMENT and text in prompt
        }
        return [
            _context_source("retrieval", text, False, node.span.name, node.span.span_id)
            for text, node in found.items()
        ]


def _context_source(
    kind: SourceKind, text: str, earlier: bool, name: str | None, span_id: str | None
) -> ContextSource:
    return ContextSource(
        kind=kind,
        excerpt=text[:EXCERPT_CHARACTERS],
        characters=len(text),
        earlier=earlier,
        # The name is cut too, because any number of sources may repeat it.
        name=safe_optional(name and name[:EXCERPT_CHARACTERS]),
        span_id=span_id,
    )


_SUMMARY_FIELDS = [field.name for field in fields(RunSummary)]
_STEP_KINDS: dict[str, StepKind] = {"agent": "agent", "tool": "tool", "retrieval": "retrieval"}


def with_calls(summary: RunSummary, spans: list[Span]) -> RunWithCalls:
    """Adds the tool calls to the summary of these spans, parsing the model's messages only if needed."""
    work = [node for node in build_tree(spans) if node.is_work]
    tools = tool_spans(work)
    if not tools:
        calls = build_run(summary.run_id, spans).tool_calls
    elif (whole := self_contained_calls(tools)) and not any(
        may_report_a_failure(node) for node in work if node.kind == "model"
    ):
        calls = whole
    else:
        models = ModelCallIndex(work)
        calls, _ = read_tool_calls(tools, [models.with_messages(call) for call in models.calls])
    return RunWithCalls(**{name: getattr(summary, name) for name in _SUMMARY_FIELDS}, tool_calls=calls)


def build_run(run_id: str, spans: list[Span]) -> Run:
    outline = RunOutline(spans)
    summary, transcript = outline.summary(run_id), outline.transcript
    speaking = {call: outline.models.with_messages(call) for call in outline.models.calls}
    tool_calls, requests_without_span = read_tool_calls(outline.tools, list(speaking.values()))
    if outline.transcript_span and not outline.tools:
        tool_calls = calls_in_conversation(transcript.messages)
    documents = {
        node: [safe_text(text) for text in node.reader.documents()]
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


def as_message(said: RawMessage, before_this_turn: bool = False) -> Message:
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


def _step(node: Node, outline: RunOutline, context: list[ContextSource] | None, documents: list[str]) -> Step:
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
        model=safe_optional(node.reader.model()),
        input_tokens=outline.models.input_tokens.get(node),
        output_tokens=outline.models.output_tokens.get(node),
        context=context or [],
        documents=documents,
        attributes=safe_attributes(span.attributes),
    )
