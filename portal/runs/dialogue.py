"""Orders a run for reading: what the person said, each tool call where it was made, and the answer."""

from collections import defaultdict, deque
from dataclasses import asdict, dataclass, fields

from portal.traces.run import Message, Run, Step, ToolCall

MOST_ERRORS_SHOWN = 20

DialogueEntry = Message | ToolCall


@dataclass(slots=True, kw_only=True)
class ReplayedCall(ToolCall):
    """A tool call in a trial, with the source that answered it in place of the real system."""

    source: str
    is_write: bool


def dialogue(run: Run) -> list[DialogueEntry]:
    """The messages and calls of this turn, without the instructions and history that the agent was given."""
    has_ids = any(requested.call_id for message in run.messages for requested in message.requests)
    unplaced: dict[tuple[str, str | None], deque[int]] = defaultdict(deque)
    for index, call in enumerate(run.tool_calls):
        unplaced[call.name, call.call_id if has_ids else None].append(index)
    entries: list[DialogueEntry] = []
    placed = 0
    for message in run.messages:
        if message.earlier or message.role == "system":
            continue
        # A tool's result is shown with its call, so it is not listed as a message too.
        if (message.content or message.images) and (message.role != "tool" or not run.tool_calls):
            entries.append(message)
        for requested in message.requests:
            if waiting := unplaced[requested.name, requested.call_id]:
                # Calls that no message requested keep their place among the others.
                upto = max(placed, waiting.popleft() + 1)
                entries += run.tool_calls[placed:upto]
                placed = upto
            else:
                entries.append(
                    ToolCall(**asdict(requested), result=None, error=None, span_id=None, duration_ms=None)
                )
    last = entries[-1] if entries else None
    answered = isinstance(last, Message) and last.role == "assistant" and not last.requests
    position = len(entries) - answered
    entries[position:position] = run.tool_calls[placed:]
    return _with_sources(entries, run)


def _with_sources(entries: list[DialogueEntry], run: Run) -> list[DialogueEntry]:
    noted = {step.span_id: step.attributes for step in run.steps if "replay.source" in step.attributes}
    return [
        ReplayedCall(
            **{field.name: getattr(entry, field.name) for field in fields(ToolCall)},
            source=str(noted[entry.span_id]["replay.source"]),
            is_write=noted[entry.span_id].get("replay.effect") == "write",
        )
        if isinstance(entry, ToolCall) and entry.span_id in noted
        else entry
        for entry in entries
    ]


def instructions_and_history(run: Run) -> list[Message]:
    return [message for message in run.messages if message.earlier or message.role == "system"]


def other_errors(run: Run) -> list[Step]:
    """Failed steps whose error no tool call shows. An error that was passed up is listed where it began."""
    on_cards = {call.error for call in run.tool_calls}
    deepest = {
        step.error: step for step in run.steps if step.error is not None and step.error not in on_cards
    }
    return list(deepest.values())[:MOST_ERRORS_SHOWN]
