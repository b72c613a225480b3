"""What a run told its agent, and before which tool call."""

from bisect import bisect_right
from collections import defaultdict
from itertools import accumulate
from typing import Any

from portal.traces.run import Run

# Stands for something the agent was told that the trace does not hold as text.
UNREADABLE = object()


def sources_by_call(run: Run) -> dict[int, list[Any]]:
    """Keyed by the index of the first call that could use them; the number of calls means a later turn."""
    sources: dict[int, list[Any]] = defaultdict(list)
    sources[0].append(run.user_id)
    _add_messages(run, sources)
    _add_documents(run, sources)
    for index, call in enumerate(run.tool_calls, 1):
        recorded = call.result is not None or call.error is not None
        sources[index] += [call.result, call.error] if recorded else [UNREADABLE]
    return sources


def _add_messages(run: Run, sources: dict[int, list[Any]]) -> None:
    answered_calls = 0
    person_spoke = False
    for message in run.messages:
        if message.role == "assistant":
            continue
        if message.role == "tool" and not message.earlier:
            answered_calls = min(answered_calls + 1, len(run.tool_calls))
        person_spoke = person_spoke or (message.role == "user" and not message.earlier)
        sources[answered_calls].append(message.content)
        if message.images or message.content is None:
            sources[answered_calls].append(UNREADABLE)
    if not person_spoke:
        sources[0].append(UNREADABLE if run.input is None else run.input)


def _add_documents(run: Run, sources: dict[int, list[Any]]) -> None:
    started = {step.span_id: step.start_time_unix_nano or 0 for step in run.steps}
    # A call with no time of its own gets the benefit of the doubt, and so do the calls after it.
    call_starts = list(accumulate((started.get(call.span_id or "") or 2**64 for call in run.tool_calls), max))
    for step in run.steps:
        if step.documents:
            sources[bisect_right(call_starts, step.start_time_unix_nano or 0)] += step.documents
