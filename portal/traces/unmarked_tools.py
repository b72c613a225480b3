"""Tool spans that do not say so, known only because a model had asked for a tool of their name."""

from portal.traces.reading import Reading


def mark_tools(readings: list[Reading]) -> None:
    """Takes a trace's readings, oldest first."""
    candidates = [reading for reading in readings if reading.may_be_a_tool and reading.span.parent_span_id]
    if not candidates:
        return
    marked = {reading.tool_name() for reading in readings if reading.kind == "tool"}
    asked_after: dict[str, int] = {}
    for reading in readings:
        if reading.kind == "model":
            for request in (request for said in reading.outputs() for request in said.requests):
                asked_after.setdefault(request.name, min(reading.span.start + 1, reading.span.end))
    # A graph's node may bear the name of the tool that it runs.
    around = {(reading.span.parent_span_id, reading.span.name) for reading in candidates}
    for reading in candidates:
        span = reading.span
        was_asked = span.name in asked_after and span.start >= asked_after[span.name]
        if was_asked and span.name not in marked and (span.span_id, span.name) not in around:
            reading.kind = "tool"
