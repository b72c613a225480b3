"""Works out one run's conversation: the history, the person's message and the agent's answer."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from portal.traces.span_reader import RawMessage
from portal.traces.tree import ModelCallIndex, Node

# A prompt that adds more characters than this to the person's words is a filled-in template.
_MOST_ADDED_CHARACTERS = 200


@dataclass(slots=True)
class Transcript:
    messages: list[RawMessage]
    # Messages before this index, instructions aside, are from earlier turns.
    turn_start: int
    input_index: int | None
    input: str | None
    output: str | None
    # True when the span around the whole turn ended well and recorded the answer itself.
    delivered: bool


def read_transcript(work: list[Node], models: ModelCallIndex) -> Transcript:
    calls = [models.with_messages(call) for call in models.calls if call.top_level]
    # If an agent span's call gave an answer, model calls outside the agent are not the conversation.
    if (agents := [call for call in calls if call.in_agent]) and _answer(agents[-1].outputs):
        calls = agents
    wrappers = _wrappers(work, calls)
    given = next((node.inputs for node in wrappers if _last_user_index(node.inputs) is not None), [])
    answering = next((node for node in wrappers if _answer(node.outputs)), None)
    answer = _answer(answering.outputs) if answering else None
    question = _spoken(given[index]) if (index := _last_user_index(given)) is not None else None

    messages, input_index = _model_messages(_up_to_the_answer(calls, answer), question)
    if input_index is None:
        question, answer = _or_raw(wrappers, question, answer or _answer(messages))
        given = given or ([RawMessage("user", question)] if question else [])
        input_index = _last_user_index(given)
        messages = given + [message for message in messages if message.role != "system"]
    elif question and not _is_lightly_wrapped(messages[input_index].text or "", question):
        messages[input_index] = replace(messages[input_index], text=question)

    this_turn = messages[0 if input_index is None else input_index + 1 :]
    if answer and not _ends_with(this_turn, answer):
        messages.append(RawMessage("assistant", answer))
    return Transcript(
        messages=messages,
        turn_start=_turn_start(messages, input_index or 0),
        input_index=input_index,
        input=question or (None if input_index is None else _spoken(messages[input_index])),
        output=answer or _answer(this_turn),
        delivered=answering is not None and answering.error is None,
    )


def whole_conversation(messages: list[RawMessage]) -> Transcript:
    """Reads a chat transcript as one turn, from the person's first message to the agent's last answer."""
    input_index = next((i for i, message in enumerate(messages) if message.role == "user"), None)
    answers = (_answer([message]) for message in reversed(messages))
    return Transcript(
        messages=messages,
        turn_start=0,
        input_index=input_index,
        input=None if input_index is None else _spoken(messages[input_index]),
        output=next(filter(None, answers), None),
        delivered=True,
    )


def is_observation(message: RawMessage) -> bool:
    """ReAct agents hand a tool's result back under the user's role."""
    return message.role == "user" and (message.text or "").startswith("Observation:")


def _wrappers(work: list[Node], calls: list[Node]) -> list[Node]:
    """The spans around the whole turn, outermost first. They hold the input as it was before any template."""
    around: Iterable[Node] = work
    if calls:
        above_first = set(calls[0].ancestors())
        around = [node for node in calls[-1].ancestors() if node in above_first][::-1]
    return [node for node in around if node.top_level and node.kind in ("agent", "chain", "plain")]


def _or_raw(wrappers: list[Node], question: str | None, answer: str | None) -> tuple[str | None, str | None]:
    """Fills in a missing input or answer with what the outermost wrapper recorded."""
    outermost = next((node for node in wrappers if node.kind != "plain"), None)
    raw_input, raw_output = outermost.reader.raw_exchange() if outermost else (None, None)
    return question or raw_input, answer or raw_output


def _up_to_the_answer(calls: list[Node], answer: str | None) -> list[Node]:
    """Leaves out calls made after the answer, such as one that writes a title."""
    if answer:
        # Strip it once here, or a long answer would be copied for each call.
        answer = answer.strip()
        for index in reversed(range(len(calls))):
            if _ends_with(calls[index].outputs, answer):
                return calls[: index + 1]
    return calls


def _model_messages(calls: list[Node], question: str | None) -> tuple[list[RawMessage], int | None]:
    """The last call's messages and its reply, and the index of the person's message among them."""
    anchor = next((i for i in reversed(range(len(calls))) if _opening(calls[i].inputs) is not None), None)
    if anchor is None:
        return [message for call in calls for message in call.outputs], None
    messages = calls[anchor].inputs + calls[anchor].outputs
    # When the provider keeps the history, later calls hold only what is new.
    for call in calls[anchor + 1 :]:
        messages += [message for message in call.inputs if message.role != "system"] + call.outputs

    # A user message from before the agent's first step is the person's. A later one may be the framework's.
    seen = calls[anchor].inputs
    opening = _opening(seen)
    first = next(call.inputs for call in calls if _opening(call.inputs) == opening)
    candidates = [
        i for i, message in enumerate(seen) if message.role == "user" and not is_observation(message)
    ]
    at_first_step = candidates[: sum(message.role == "user" for message in first)]
    quoting = [i for i in candidates if question and question in (seen[i].text or "")]
    exact = [i for i in quoting if seen[i].text == question]
    last = at_first_step[-1] if at_first_step else _last_user_index(seen) or 0
    recent = _turn_start(seen, last)
    input_index = next((found[-1] for found in (exact, quoting) if found and found[-1] >= recent), last)
    return [
        replace(message, role="tool") if index > input_index and is_observation(message) else message
        for index, message in enumerate(messages)
    ], input_index


def _opening(messages: list[RawMessage]) -> str | None:
    return next((message.text or "" for message in messages if message.role == "user"), None)


def _last_user_index(messages: list[RawMessage]) -> int | None:
    return next((i for i in reversed(range(len(messages))) if messages[i].role == "user"), None)


def _turn_start(messages: list[RawMessage], input_index: int) -> int:
    return next((i + 1 for i in reversed(range(input_index)) if messages[i].role in ("assistant", "tool")), 0)


def _spoken(message: RawMessage) -> str | None:
    return message.text or ("[image]" if message.images else message.text)


def _answer(messages: list[RawMessage]) -> str | None:
    """The last message's text, if it is an answer. Text that comes with a tool request is not one."""
    last = messages[-1] if messages else None
    return _spoken(last) if last and last.role == "assistant" and not last.requests else None


def _ends_with(messages: list[RawMessage], answer: str) -> bool:
    """Whether the last message is this answer. Some agents add a line break to the model's words."""
    return (_answer(messages) or "").strip() == answer.strip()


def _is_lightly_wrapped(prompt: str, question: str) -> bool:
    return question in prompt and len(prompt) - len(question) <= _MOST_ADDED_CHARACTERS
