"""Lists a run's tool calls, matching each tool span with the model's request and the result it got."""

import json
from collections import Counter, defaultdict, deque
from dataclasses import dataclass
from typing import Any

from portal.traces.payloads import raw_tool_call, tool_arguments
from portal.traces.run import ToolCall, ToolRequest
from portal.traces.span import NO_REASON
from portal.traces.span_reader import RawMessage, RawToolCall
from portal.traces.tree import Node, in_time_order
from portal.traces.values import safe_optional, safe_text, safe_value


@dataclass(slots=True, eq=False)
class _RequestedCall:
    """A model's request, and the result that a later model call was given for it."""

    request: ToolRequest
    start: int
    result: str | None = None
    failed: bool = False
    ran: bool = False


def tool_spans(work: list[Node]) -> list[Node]:
    names = {node: node.reader.tool_name() for node in work if node.kind == "tool"}
    # Two instrumentations of one call give a tool span directly inside another of the same name.
    tools = sorted(
        (node for node, name in names.items() if not node.parent or names.get(node.parent) != name),
        key=in_time_order,
    )
    if len({node.span.start for node in tools}) == len(tools):
        return tools
    # A clock of whole milliseconds starts parallel calls together, and then the model's order decides.
    replies = (said for node in work if node.kind == "model" for said in node.outputs)
    place = {
        request.call_id: i for said in replies for i, request in enumerate(said.requests) if request.call_id
    }
    return sorted(
        tools, key=lambda node: (node.span.start, place.get(node.reader.tool_call().call_id or "", 0))
    )


def tool_names(tools: list[Node], replies: list[RawMessage]) -> list[str]:
    if tools:
        return [safe_text(node.reader.tool_name()) for node in tools]
    return [safe_text(request.name) for said in replies for request in said.requests]


def unrecorded_calls(tools: list[Node], replies: list[RawMessage]) -> list[str]:
    """The names that the model asked for more often than the run's tool spans record them."""
    requested = Counter(request.name for said in replies for request in said.requests)
    recorded = Counter(node.reader.tool_name() for node in tools)
    return [safe_text(name) for name in (requested - recorded).elements()] if tools else []


def read_tool_calls(tools: list[Node], models: list[Node]) -> tuple[list[ToolCall], int]:
    """Returns the calls, and the number of the model's requests that no tool span answers.

    The requests themselves count as calls only if the run has no tool span at all.
    """
    requested = _requests_with_results(models)
    if not tools:
        return [_from_request(item) for item in requested], len(requested)
    waiting, upcoming = _UnmatchedRequests(), deque(requested)
    calls = []
    for node in tools:
        while upcoming and upcoming[0].start <= node.span.start:
            waiting.add(upcoming.popleft())
        calls.append(_from_span(node, waiting))
    return calls, sum(not item.ran for item in requested)


def self_contained_calls(tools: list[Node]) -> list[ToolCall] | None:
    """Returns the calls if their spans hold everything that the model's messages could add, else None."""
    calls = []
    for node in tools:
        ran = node.reader.tool_call()
        if not ran.call_id or not isinstance(ran.arguments, dict) or ran.result is None:
            return None
        calls.append(_call(node, ran))
    return calls or None


def may_report_a_failure(model: Node) -> bool:
    """Whether a model span could hold a tool result that is marked as an error. It parses nothing."""
    span = model.span
    values = [*span.attributes.values(), *(event.attributes for event in span.events)]
    return any("rror" in text or "failed" in text for text in map(str, values))


def calls_in_conversation(messages: list[RawMessage]) -> list[ToolCall]:
    """Lists a chat transcript's calls. Ids may repeat, so a result answers the latest open call of its id."""
    requested: list[_RequestedCall] = []
    waiting: dict[str | None, list[_RequestedCall]] = defaultdict(list)
    latest: deque[_RequestedCall] = deque()
    for said in messages:
        fresh = [_RequestedCall(request, 0) for request in said.requests]
        requested += fresh
        for item in reversed(fresh):
            waiting[item.request.call_id].append(item)
        if fresh:
            latest = deque(fresh)
        if said.role != "tool":
            continue
        while latest and latest[0].ran:
            latest.popleft()
        if waiting[said.call_id]:
            item = waiting[said.call_id].pop()
        elif latest and None in (said.call_id, latest[0].request.call_id):
            # When only one side has ids, results come in the order of their calls.
            item = latest[0]
        else:
            continue
        item.result, item.failed, item.ran = said.text, said.failed, True
    return [_from_request(item) for item in requested]


def fingerprint(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(safe_value(value), sort_keys=True)


def _requests_with_results(models: list[Node]) -> list[_RequestedCall]:
    requested: list[_RequestedCall] = []
    unanswered: dict[str | None, list[_RequestedCall]] = {}
    for node in models:
        results: dict[str | None, list[RawMessage]] = defaultdict(list)
        for said in _newest_results(node.inputs):
            results[said.call_id].append(said)
        for call_id, given in results.items():
            # Without ids, position is evidence only when every request got a result.
            if len(given) == len(unanswered.get(call_id, ())):
                for item, said in zip(unanswered.pop(call_id), given, strict=True):
                    item.result, item.failed = said.text, said.failed
        fresh: dict[str | None, list[_RequestedCall]] = defaultdict(list)
        for said in node.outputs:
            for request in said.requests:
                requested.append(_RequestedCall(request, node.span.start))
                fresh[request.call_id].append(requested[-1])
        unanswered |= fresh
    return requested


def _newest_results(inputs: list[RawMessage]) -> list[RawMessage]:
    """The results since the model last spoke. Older ones may reuse the same call ids."""
    start = next((i + 1 for i in reversed(range(len(inputs))) if inputs[i].role == "assistant"), 0)
    return [said for said in inputs[start:] if said.role == "tool"]


class _UnmatchedRequests:
    def __init__(self) -> None:
        self.by_id: dict[tuple[str, str | None], _RequestedCall] = {}
        self.by_name: dict[str, list[_RequestedCall]] = {}
        self.by_arguments: dict[tuple[str, str], deque[_RequestedCall]] = defaultdict(deque)
        # Most tool spans have an id, so arguments are compared only once one has none.
        self.not_compared: list[_RequestedCall] = []

    def add(self, item: _RequestedCall) -> None:
        name = item.request.name
        self.by_id[name, item.request.call_id] = item
        self.not_compared.append(item)
        if name not in self.by_name or self.by_name[name][0].start != item.start:
            self.by_name[name] = []
        self.by_name[name].append(item)

    def take(self, name: str, call_id: str | None, arguments: Any) -> _RequestedCall | None:
        item = self.by_id.get((name, call_id)) if call_id else None
        if item is None or item.ran:
            item = self._with_arguments(name, arguments) or self._the_only(name)
        # Where Gemini gave a call no id, Google ADK makes up one for the span and another for the messages.
        is_the_models = call_id and not call_id.startswith("adk-")
        if item is None or (is_the_models and item.request.call_id not in (None, call_id)):
            return None
        item.ran = True
        return item

    def _with_arguments(self, name: str, arguments: Any) -> _RequestedCall | None:
        for item in self.not_compared:
            requested = fingerprint(tool_arguments(item.request.arguments))
            self.by_arguments[item.request.name, requested].append(item)
        self.not_compared.clear()
        same = self.by_arguments[name, fingerprint(arguments)]
        while same and same[0].ran:
            same.popleft()
        return same[0] if same else None

    def _the_only(self, name: str) -> _RequestedCall | None:
        latest = self.by_name.get(name, [])
        return latest[0] if len(latest) == 1 and not latest[0].ran else None


def _from_span(node: Node, waiting: _UnmatchedRequests) -> ToolCall:
    name, ran = node.reader.tool_name(), node.reader.tool_call()
    if requested_call := waiting.take(name, ran.call_id, ran.arguments):
        ran.call_id = ran.call_id or requested_call.request.call_id
        # Some frameworks record a lone argument's value and lose its name.
        if not isinstance(ran.arguments, dict):
            requested = tool_arguments(requested_call.request.arguments)
            if isinstance(requested, dict) or ran.arguments is None:
                ran.arguments = requested
        if ran.result is None:
            ran.result = raw_tool_call(None, requested_call.result, None).result
        if requested_call.failed:
            ran.error = ran.error or requested_call.result or NO_REASON
    return _call(node, ran)


def _call(node: Node, ran: RawToolCall) -> ToolCall:
    return ToolCall(
        name=safe_text(node.reader.tool_name()),
        arguments=safe_value(ran.arguments),
        result=safe_value(ran.result),
        error=safe_optional(node.error or ran.error),
        call_id=safe_optional(ran.call_id),
        span_id=node.span.span_id,
        duration_ms=node.span.duration_ms,
    )


def _from_request(requested: _RequestedCall) -> ToolCall:
    ran = raw_tool_call(requested.request.arguments, requested.result, requested.request.call_id)
    return ToolCall(
        name=safe_text(requested.request.name),
        arguments=safe_value(ran.arguments),
        result=safe_value(ran.result),
        error=safe_optional((requested.result or NO_REASON) if requested.failed else ran.error),
        call_id=safe_optional(ran.call_id),
        span_id=None,
        duration_ms=None,
    )
