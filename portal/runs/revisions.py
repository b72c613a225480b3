"""Tells late feedback from late spans of the agent's work."""

from portal.traces.outline import Outline
from portal.traces.span import Span


def only_adds_feedback(stored: list[Span], added: list[Span]) -> bool:
    """Whether all that changes is the feedback and the number of spans."""

    def work(spans: list[Span]) -> object:
        outline = Outline(spans)
        # A feedback span can name the session of a run that had none.
        return [(node.span, node.kind) for node in outline.work], outline.summary("").session_id

    return work(stored) == work(stored + added)
