"""What a judge is shown: the selected classes of evidence, redacted, as one list of events."""

import json
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from enum import StrEnum
from itertools import zip_longest
from typing import Any, NamedTuple

from evals.scoring.patterns import Redactor
from portal.traces.run import ContextSource, Message, Run, Step, ToolCall, ToolRequest
from portal.traces.values import REDACTED


class EvidenceClass(StrEnum):
    MESSAGES = "messages"
    TOOL_CALLS = "tool_calls"
    CONTEXT = "context"


NOT_RECORDED = "[not recorded]"
# A retrieved document that is shorter than this could be in a person's message by chance.
_SHORTEST_DOCUMENT = 20

EvidenceEvent = dict[str, Any]


class JudgeEvidence:
    def __init__(self, runs: Sequence[Run], classes: Collection[EvidenceClass], redactor: Redactor) -> None:
        self.events: list[EvidenceEvent] = []
        self.redactions = 0
        # False when the events say only that nothing was recorded.
        self.recorded = False
        self._messages = EvidenceClass.MESSAGES in classes
        self._tool_calls = EvidenceClass.TOOL_CALLS in classes
        self._context = EvidenceClass.CONTEXT in classes
        self._redactor = redactor
        self._instructions: list[str | None] = []
        self._calls = 0
        for turn, run in enumerate(runs, 1):
            self._turn = turn
            self._add_run(run)

    def add_reference(self, kind: str, value: Any) -> None:
        self.events.append({"turn": "reference", "type": kind, "value": self._redacted(value)})

    def _add_run(self, run: Run) -> None:
        self._numbers: dict[str | None, int] = {}
        self._documents = [text.strip() for step in run.steps for text in step.documents]
        if self._context:
            self._add_instructions(run)
        # Only the first run's history is shown. That of a later run would repeat the runs before it.
        for item in _history(run) if self._turn == 1 else ():
            self._add_item(item, earlier=True)
        for item in _this_turn(run):
            self._add_item(item, earlier=False)
        if self._tool_calls and run.tool_names is None:
            self._add("tool_calls", calls=NOT_RECORDED)
        elif self._tool_calls:
            self.recorded = True
            if not run.tool_calls:
                self._add("no_tool_calls")
            if run.unrecorded_calls:
                self._add("tool_calls_asked_for_and_not_recorded", names=run.unrecorded_calls)
        if self._context:
            self._add_steps(sorted(run.steps, key=lambda step: step.start_time_unix_nano or 0))

    def _add(self, kind: str, earlier: bool = False, **fields: Any) -> None:
        self.events.append({"turn": "earlier" if earlier else self._turn, "type": kind, **fields})

    def _add_instructions(self, run: Run) -> None:
        texts = [message.content for message in run.messages if message.role == "system"]
        texts = list(dict.fromkeys(filter(_is_recorded, texts))) or [None]
        if texts != self._instructions:
            self._instructions = texts
            for text in texts:
                self.recorded |= text is not None
                self._add("instructions", text=self._shown(text))

    def _add_item(self, item: Message | ToolCall, earlier: bool) -> None:
        if isinstance(item, ToolCall):
            self._add_call(item, earlier)
        elif item.role == "tool" and self._tool_calls:
            self._add("tool_text", earlier, text=self._shown(item.content))
        elif item.role in ("user", "assistant") and self._messages:
            self._add_message(item, earlier)

    def _add_message(self, message: Message, earlier: bool) -> None:
        fields: dict[str, Any] = {"text": "" if message.images else NOT_RECORDED}
        if message.content is not None and _is_recorded(message.content):
            self.recorded |= not earlier
            fields["text"] = self._text(message.content, self._pasted_documents(message))
        if message.images:
            fields["images_not_shown"] = len(message.images)
        self._add("person" if message.role == "user" else "agent", earlier, **fields)

    def _pasted_documents(self, message: Message) -> list[str]:
        """The retrieved documents to remove from a person's message when context is not selected.

        Some traces record only the filled-in prompt template, so that the message holds what was retrieved.
        """
        if self._context or message.role != "user":
            return []
        whole = len((message.content or "").strip())
        return [text for text in self._documents if _SHORTEST_DOCUMENT <= len(text) < whole]

    def _add_call(self, call: ToolCall, earlier: bool) -> None:
        self._calls += 1
        self._numbers[call.span_id] = self._calls
        if not self._tool_calls:
            return
        fields = {"name": self._text(call.name), "arguments": self._shown(call.arguments)}
        if call.result is not None or call.error is None:
            fields["result"] = self._shown(call.result)
        if call.error is not None:
            fields["error"] = self._shown(call.error)
        elif call.span_id is None and call.result is None:
            fields["ran"] = NOT_RECORDED
        self._add("tool_call", earlier, number=self._calls, **fields)

    def _add_steps(self, steps: list[Step]) -> None:
        retrievals: dict[str | None, int] = {}
        for step in steps:
            if step.kind == "retrieval":
                retrievals[step.span_id] = number = len(retrievals) + 1
                for text in step.documents or [NOT_RECORDED]:
                    self._add("document", retrieval=number, text=self._shown(text))
                self.recorded |= any(map(_is_recorded, step.documents))
        models = [step for step in steps if step.kind == "model"]
        for number, step in enumerate(models, 1):
            sources = [self._source(source, retrievals) for source in step.context]
            self.recorded |= bool(sources)
            self._add("model_step", number=number, sources=sources or NOT_RECORDED)
        if not models:
            self._add("model_step", sources=NOT_RECORDED)

    def _source(self, source: ContextSource, retrievals: dict[str | None, int]) -> dict[str, Any]:
        # Leave out the source's excerpt. It may belong to a class of evidence that was not selected, and it
        # was shortened before redaction, so it could end in half a secret.
        fields: dict[str, Any] = {"kind": source.kind, "characters": source.characters}
        if source.earlier:
            fields["earlier"] = True
        if source.kind == "retrieval":
            fields["retrieval"] = retrievals.get(source.span_id, NOT_RECORDED)
        elif source.kind == "tool_result":
            fields["tool"] = self._shown(source.name)
            if not source.earlier:
                fields["tool_call"] = (source.span_id and self._numbers.get(source.span_id)) or NOT_RECORDED
        return fields

    def _shown(self, value: Any) -> Any:
        return NOT_RECORDED if value in (None, REDACTED, NOT_RECORDED) else self._redacted(value)

    def _redacted(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._text(value)
        if isinstance(value, list):
            return [self._redacted(item) for item in value]
        if isinstance(value, dict):
            members: dict[str, Any] = {}
            for key, item in value.items():
                name = self._text(key)
                # Two keys can become equal once they are redacted.
                while name in members:
                    name += f" ({len(members) + 1})"
                members[name] = self._redacted(item)
            return members
        if value is None or isinstance(value, bool):
            return value
        written = json.dumps(value)
        return value if (shown := self._text(written)) == written else shown

    def _text(self, text: str, literals: Sequence[str] = ()) -> str:
        text, count = self._redactor.redact(text, literals)
        self.redactions += count
        return text


def _is_recorded(text: str | None) -> bool:
    return text not in (None, "", REDACTED)


def _history(run: Run) -> list[Message | ToolCall]:
    return list(_merged([message for message in run.messages if message.earlier], []))


def _this_turn(run: Run) -> list[Message | ToolCall]:
    """This run's own messages and calls, from the person's message to the answer."""
    messages = [message for message in run.messages if not message.earlier]
    if not any(message.role == "user" for message in messages):
        at = next((i for i, message in enumerate(messages) if message.role != "system"), len(messages))
        messages.insert(at, Message(role="user", content=run.input, images=[], earlier=False))
    if messages[-1].role != "assistant" or messages[-1].requests:
        messages.append(Message(role="assistant", content=run.output, images=[], earlier=False))
    return list(_merged(messages, run.tool_calls))


def _merged(messages: list[Message], calls: list[ToolCall]) -> Iterator[Message | ToolCall]:
    """Put each call where the model asked for it. A call that no message asks for goes before the answer."""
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
    """ReAct agents write a call as their own words, and get its result as if the person had said it."""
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


# A text that is cut below this length says too little. It is better to drop whole events.
SHORTEST_TEXT = 200


class Cut(NamedTuple):
    document: str
    characters: int


def compact(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def document(events: list[EvidenceEvent]) -> str:
    return compact({"events": events})


def cut_to(events: list[EvidenceEvent], most_bytes: int) -> Cut | None:
    """Shorten the events to a size, or return None if even the first and last do not fit.

    The longest texts lose their middles first. If that is not enough, the list loses its middle events.
    """
    texts = [{key: _as_text(value) for key, value in event.items()} for event in events]

    def attempt(length: int, kept: int) -> Cut:
        start, end = kept // 2, len(events) - (kept + 1) // 2
        shown, removed = [], 0
        for index in [*range(start), *range(end, len(events))]:
            shown.append(event := dict(events[index]))
            for key, text in texts[index].items():
                mark = f"[… {len(text) - length} characters cut …]"
                if len(text) > length + len(mark):
                    event[key] = text[: length // 2] + mark + text[length // 2 - length :]
                    removed += len(text) - length
        if start < end:
            shown.insert(start, {"type": "cut", "events": end - start})
            removed += sum(len(text) for event in texts[start:end] for text in event.values())
        return Cut(document(shown), removed)

    return _largest(
        range(SHORTEST_TEXT, most_bytes), lambda length: attempt(length, len(events)), most_bytes
    ) or _largest(range(2, len(events)), lambda kept: attempt(SHORTEST_TEXT, kept), most_bytes)


def _largest(sizes: range, attempt: Callable[[int], Cut], most_bytes: int) -> Cut | None:
    def too_long(size: int) -> bool:
        return len(attempt(size).document.encode()) > most_bytes

    if not sizes or too_long(sizes[0]):
        return None
    # Bisection returns a size that it tried, so the result fits even where growth is uneven.
    return attempt(sizes[bisect_left(sizes, True, lo=1, key=too_long) - 1])


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else compact(value)
