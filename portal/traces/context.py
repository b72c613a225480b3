"""Context assembly: what fed each model step, and where it came from.

A source names its step only on evidence: a call id, or text that matches that step's output and no other.
"""

from collections import defaultdict, deque

from portal.traces.reading import Said
from portal.traces.run import ContextSource, SourceKind, ToolCall
from portal.traces.tool_calls import fingerprint
from portal.traces.transcript import Transcript, is_observation
from portal.traces.tree import Node, in_time_order
from portal.traces.values import as_text, safe_optional, safe_text, structured

EXCERPT_CHARACTERS = 200
# A shorter text could be in a prompt by chance.
_SHORTEST_DOCUMENT = 20
_DOCUMENTS_SEARCHED = 100


def assemble_context(
    models: dict[Node, list[Said]],
    tools: list[tuple[Node, ToolCall]],
    documents: dict[Node, list[str]],
    transcript: Transcript,
) -> dict[Node, list[ContextSource]]:
    """Takes model calls with their inputs and tool spans with their calls, both oldest first."""
    origins = _Origins(transcript)
    calls, retrievals = deque(tools), deque(sorted(documents, key=in_time_order))
    context = {}
    for node, inputs in models.items():
        while calls and calls[0][0].span.start <= node.span.start:
            origins.add_call(calls.popleft()[1])
        while retrievals and retrievals[0].span.start <= node.span.start:
            retrieval = retrievals.popleft()
            origins.documents.extend((text.strip(), retrieval) for text in documents[retrieval])
        context[node] = origins.sources(inputs, node.top_level)
    return context


class _Origins:
    """What the run has produced so far."""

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
        # Each model call repeats most of the messages of the one before.
        self.safe: dict[str, str] = {}

    def add_call(self, call: ToolCall) -> None:
        self.by_id[call.call_id].append(call)
        self.not_compared.append(call)

    def sources(self, inputs: list[Said], top_level: bool) -> list[ContextSource]:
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
            sources.append(_source(kind, text, earlier, name, span_id))
            if self.documents and not earlier and kind != "agent":
                sources += self._documents_in(text)
        return sources

    def _kind(self, said: Said, top_level: bool) -> SourceKind:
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

    def _text(self, said: Said) -> str:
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
            _source("retrieval", text, False, node.span.name, node.span.span_id)
            for text, node in found.items()
        ]


def _source(
    kind: SourceKind, text: str, earlier: bool, name: str | None, span_id: str | None
) -> ContextSource:
    return ContextSource(
        kind=kind,
        excerpt=text[:EXCERPT_CHARACTERS],
        characters=len(text),
        earlier=earlier,
        # Cut, because any number of sources may repeat one name.
        name=safe_optional(name and name[:EXCERPT_CHARACTERS]),
        span_id=span_id,
    )
