"""Model calls and their tokens, each counted once however many spans repeat it."""

from collections import Counter

from portal.traces.tree import Node, in_time_order

_MAX_BIGINT = 2**63 - 1


class ModelCalls:
    def __init__(self, work: list[Node]) -> None:
        spans = [node for node in work if node.kind == "model"]
        self._nested = Counter(node.enclosing_call for node in spans)
        # Where model spans nest, the innermost ones are the requests that were really made.
        self.calls = sorted((node for node in spans if node not in self._nested), key=in_time_order)
        usage = {
            node: node.reading.tokens()
            for node in work
            if node.kind in ("model", "agent", "chain")
            and (spans or not node.reading.always_traces_its_calls)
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


def total(tokens: dict[Node, int]) -> int | None:
    return min(sum(tokens.values()), _MAX_BIGINT) if tokens else None


def _counted_once(work: list[Node], recorded: dict[Node, int]) -> dict[Node, int]:
    """A span's own figure counts only when nothing below it has one."""
    counted = {}
    has_figure_below: set[Node | None] = set()
    # A model call made by a tool is a call of its own, and does not stand for a model span above the tool.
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
