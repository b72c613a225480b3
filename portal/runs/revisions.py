"""What late spans do to a stored run."""

from itertools import islice
from typing import Any

from portal.traces.attributes import MAX_ATTRIBUTES
from portal.traces.outline import Outline
from portal.traces.span import Span


def with_earlier_attributes(earlier: dict[str, Any], now: dict[str, Any]) -> dict[str, Any]:
    """A span that is sent again, or one with many attributes, must not take a run out of its release."""
    lost = (item for item in earlier.items() if item[0] not in now)
    return now | dict(islice(lost, MAX_ATTRIBUTES))


def only_adds_feedback(stored: list[Span], added: list[Span]) -> bool:
    """Whether all that changes is the feedback and the number of spans."""

    def work(spans: list[Span]) -> object:
        outline = Outline(spans)
        # A feedback span can name the session of a run that had none.
        return [(node.span, node.kind) for node in outline.work], outline.summary("").session_id

    return work(stored) == work(stored + added)
