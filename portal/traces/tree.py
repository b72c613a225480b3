"""Arranges a trace's spans into one ordered tree, and finds the model calls in it.

Spans may arrive in any order, with repeats, missing parents or cycles.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace

from portal.traces.dialects import reader_for
from portal.traces.span import Span
from portal.traces.span_reader import RawMessage, SpanReader


class Node:
    def __init__(self, reader: SpanReader, parent: "Node | None", has_children: bool) -> None:
        self.span = span = reader.span
        self.parent = parent
        self.reader = reader
        self.kind = self.reader.kind
        self.error = self.reader.error()
        self.ratings = self.reader.ratings()
        self.is_feedback = (
            bool(self.ratings)
            and self.reader.only_carries_feedback()
            and (self.kind == "evaluator" or span.has_links or not has_children)
        )
        self.depth: int = parent.depth + 1 if parent else 0
        # Feedback, and a judge's calls beneath it, are about the run and are not part of the agent's work.
        self.is_work: bool = not self.is_feedback and (parent is None or parent.is_work)
        # False beneath a tool, a retriever or a guardrail, where "user" is not the person.
        self.top_level: bool = parent is None or (
            parent.top_level and parent.kind in ("agent", "chain", "model", "plain")
        )
        self.in_agent: bool = parent is not None and (parent.in_agent or parent.kind == "agent")
        # The nearest model or tool span above, which may be a second record of the same call.
        self.enclosing_call: Node | None = None
        if parent:
            self.enclosing_call = parent if parent.kind in ("model", "tool") else parent.enclosing_call
        self._inputs: list[RawMessage] | None = None
        self._outputs: list[RawMessage] | None = None

    @property
    def inputs(self) -> list[RawMessage]:
        if self._inputs is None:
            self._inputs = self.reader.inputs()
        return self._inputs

    @property
    def outputs(self) -> list[RawMessage]:
        if self._outputs is None:
            self._outputs = self.reader.outputs()
        return self._outputs

    def ancestors(self) -> Iterator["Node"]:
        node = self.parent
        while node:
            yield node
            node = node.parent


def in_time_order(node: Node) -> tuple[int, int, str]:
    return _by_start(node.span)


def build_tree(spans: list[Span]) -> list[Node]:
    """Lists the nodes depth first, with children by start time. A span with no known parent is a root."""
    by_id = _one_span_an_id(spans)
    ordered = sorted(by_id.values(), key=_by_start)
    children: dict[str | None, list[Span]] = defaultdict(list)
    for span in ordered:
        children[span.parent_span_id if span.parent_span_id in by_id else None].append(span)

    readers = {span.span_id: reader_for(span) for span in ordered}
    mark_tools(list(readers.values()))
    nodes: dict[str, Node] = {}
    # A span that no root reaches is in or under a cycle, which is cut where it is first met.
    for start in (*children[None], *ordered):
        if start.span_id in nodes:
            continue
        stack: list[tuple[Span, Node | None]] = [(start, None)]
        while stack:
            span, parent = stack.pop()
            if span.span_id not in nodes:
                below = children.get(span.span_id, ())
                node = nodes[span.span_id] = Node(readers[span.span_id], parent, bool(below))
                stack += [(child, node) for child in reversed(below)]
    return list(nodes.values())


def encloses_the_turn(spans: list[Span]) -> bool:
    """Whether a trace with no root span lacks only the span of a caller in another process.

    The other cause of a missing root is a killed process: a span is sent when it ends, so the finished steps
    arrive without their parent.
    """
    outermost = [node for node in build_tree(spans) if node.is_work and node.parent is None]
    if not outermost or any(node.span.start > outermost[0].span.end for node in outermost):
        return False
    return outermost[0].span.parent_is_remote and outermost[0].kind in ("agent", "chain", "plain")


def _by_start(span: Span) -> tuple[int, int, str]:
    return span.start, span.end, span.span_id


def _one_span_an_id(spans: list[Span]) -> dict[str, Span]:
    by_id = {span.span_id: span for span in spans}
    if len(by_id) == len(spans):
        return by_id
    # The version that ended last wins. Its content settles a tie, so that arrival order cannot.
    ordered = sorted(_with_feedback_apart(spans), key=lambda span: (span.end, repr(span)))
    return {span.span_id: span for span in ordered}


def _with_feedback_apart(spans: list[Span]) -> list[Span]:
    """Gives linked feedback a new span id if a step has the same one, since it comes from another trace."""
    linked = [span.has_links and reader_for(span).only_carries_feedback() for span in spans]
    taken = {span.span_id for span, is_feedback in zip(spans, linked, strict=True) if not is_feedback}
    return [
        replace(span, span_id=hashlib.sha256(f"{span.span_id} {span.start}".encode()).hexdigest()[:16])
        if is_feedback and span.span_id in taken
        else span
        for span, is_feedback in zip(spans, linked, strict=True)
    ]


def mark_tools(readers: list[SpanReader]) -> None:
    """Marks a span as a tool call if a model had asked for a tool of its name. `readers` are oldest first."""
    candidates = [reader for reader in readers if reader.may_be_a_tool and reader.span.parent_span_id]
    if not candidates:
        return
    marked = {reader.tool_name() for reader in readers if reader.kind == "tool"}
    requested_at: dict[str, int] = {}
    for reader in readers:
        if reader.kind == "model":
            for request in (request for said in reader.outputs() for request in said.requests):
                requested_at.setdefault(request.name, min(reader.span.start + 1, reader.span.end))
    # A graph's node may have the name of the tool that it runs. Only the inner span is the tool.
    around = {(reader.span.parent_span_id, reader.span.name) for reader in candidates}
    for reader in candidates:
        span = reader.span
        was_requested = span.name in requested_at and span.start >= requested_at[span.name]
        if was_requested and span.name not in marked and (span.span_id, span.name) not in around:
            reader.kind = "tool"


class ModelCallIndex:
    """A run's model calls and their tokens, each counted once however many nested spans record it."""

    def __init__(self, work: list[Node]) -> None:
        spans = [node for node in work if node.kind == "model"]
        self._nested = Counter(node.enclosing_call for node in spans)
        # Where model spans nest, the innermost ones are the requests that were really made.
        self.calls = sorted((node for node in spans if node not in self._nested), key=in_time_order)
        usage = {
            node: node.reader.tokens()
            for node in work
            if node.kind in ("model", "agent", "chain") and (spans or not node.reader.always_traces_its_calls)
        }
        self.input_tokens = _counted_once(
            work, {n: used[0] for n, used in usage.items() if used[0] is not None}
        )
        self.output_tokens = _counted_once(
            work, {n: used[1] for n, used in usage.items() if used[1] is not None}
        )

    def records(self, call: Node) -> list[Node]:
        """The call's span, then the spans around it that record the same call."""
        nodes = [call]
        while (outer := nodes[-1].enclosing_call) and outer.kind == "model" and self._nested[outer] == 1:
            nodes.append(outer)
        return nodes

    def with_messages(self, call: Node) -> Node:
        """The call's span, or the span around it if only that one recorded the messages."""
        if call.enclosing_call is None:
            return call
        return next((node for node in self.records(call) if node.inputs), call)


def _counted_once(work: list[Node], recorded: dict[Node, int]) -> dict[Node, int]:
    """Keeps a span's token count only if no span below it has one."""
    counted = {}
    has_figure_below: set[Node | None] = set()
    # A model call that a tool makes is a separate call, so it does not replace a model span above the tool.
    has_same_call_below: set[Node | None] = set()
    for node in reversed(work):
        if node in recorded and node not in (
            has_same_call_below if node.kind == "model" else has_figure_below
        ):
            counted[node] = recorded[node]
        if node in recorded or node in has_figure_below:
            has_figure_below.add(node.parent)
        if node.kind != "tool" and (node in recorded or node in has_same_call_below):
            has_same_call_below.add(node.parent)
    return counted
