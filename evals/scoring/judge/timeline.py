"""One run's messages and tool calls as a single sequence, with each call once."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import zip_longest

from portal.traces.run import Message, Run, ToolCall, ToolRequest


def history(run: Run) -> list[Message | ToolCall]:
    """What earlier turns said and did, as this run carried it along."""
    return list(_merged([message for message in run.messages if message.earlier], []))


def this_turn(run: Run) -> list[Message | ToolCall]:
    messages = [message for message in run.messages if not message.earlier]
    if not any(message.role == "user" for message in messages):
        at = next((i for i, message in enumerate(messages) if message.role != "system"), len(messages))
        messages.insert(at, Message(role="user", content=run.input, images=[], earlier=False))
    if messages[-1].role != "assistant" or messages[-1].requests:
        messages.append(Message(role="assistant", content=run.output, images=[], earlier=False))
    return list(_merged(messages, run.tool_calls))


def _merged(messages: list[Message], calls: list[ToolCall]) -> Iterator[Message | ToolCall]:
    """A call stands where the model asked for it; one that no message asks for, before the answer."""
    messages = _with_tool_roles(messages)
    unasked, shown = dict(enumerate(calls)), 0
    results: set[int] = set()
    for position, message in enumerate(messages):
        if position == len(messages) - 1:
            yield from calls[shown:]
            shown = len(calls)
        only_asks = message.requests and not message.content and not message.images
        if position not in results and not only_asks:
            yield message
        for request in message.requests:
            at = _result_at(messages, position, request, results)
            if at is not None:
                results.add(at)
            index = next((i for i, call in unasked.items() if _answers(call, request)), None)
            if index is None:
                yield _unrecorded(request, None if at is None else messages[at].content)
            else:
                del unasked[index]
                yield from calls[shown : index + 1]
                shown = max(shown, index + 1)


def _with_tool_roles(messages: list[Message]) -> list[Message]:
    """ReAct agents write a call as their own words, and get its result under the person's role."""
    marked = [
        replace(message, role="tool")
        if index and message.role == "user" and _observes(message, messages[index - 1])
        else message
        for index, message in enumerate(messages)
    ]
    return [
        replace(message, role="tool")
        if message.role == "assistant" and not message.requests and after and _is_observation(after)
        else message
        for message, after in zip_longest(marked, marked[1:])
    ]


def _observes(message: Message, before: Message) -> bool:
    return before.role == "assistant" and (message.content or "").startswith("Observation:")


def _is_observation(message: Message) -> bool:
    return message.role == "tool" and (message.content or "").startswith("Observation:")


def _result_at(messages: list[Message], asked_at: int, request: ToolRequest, taken: set[int]) -> int | None:
    for position in range(asked_at + 1, len(messages)):
        message = messages[position]
        if message.role == "tool" and position not in taken and message.call_id == request.call_id:
            return position
        if message.role != "tool" and messages[position - 1].role == "tool":
            break
    return None


def _answers(call: ToolCall, request: ToolRequest) -> bool:
    if call.call_id and request.call_id:
        return call.call_id == request.call_id
    return call.name == request.name


def _unrecorded(request: ToolRequest, result: str | None) -> ToolCall:
    return ToolCall(
        name=request.name,
        arguments=request.arguments,
        result=result,
        error=None,
        call_id=request.call_id,
        span_id=None,
        duration_ms=None,
    )
