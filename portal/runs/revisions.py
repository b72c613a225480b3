"""What late spans do to a stored run."""

import hashlib
from dataclasses import replace
from itertools import islice
from typing import Any

from portal.traces.attributes import MAX_ATTRIBUTES
from portal.traces.dialects import read
from portal.traces.outline import Outline
from portal.traces.span import Span


def with_feedback_apart(spans: list[Span]) -> list[Span]:
    """A span id is unique only within its trace, so linked feedback must not pass for a repeat of a step."""
    if len({span.span_id for span in spans}) == len(spans):
        return spans
    linked = [span.has_links and read(span).only_carries_feedback() for span in spans]
    taken = {span.span_id for span, is_feedback in zip(spans, linked, strict=True) if not is_feedback}
    return [
        replace(span, span_id=hashlib.sha256(f"{span.span_id} {span.start}".encode()).hexdigest()[:16])
        if is_feedback and span.span_id in taken
        else span
        for span, is_feedback in zip(spans, linked, strict=True)
    ]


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

    return work(stored) == work(with_feedback_apart(stored + added))
