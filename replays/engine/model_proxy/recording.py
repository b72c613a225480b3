"""Sorts production's model calls into the turns in which a trial's agent will repeat them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property

from pydantic import TypeAdapter

from portal.traces.run import Message, Run, ToolCall, ToolRequest
from replays.engine.importer.person import read_person
from replays.engine.model_proxy.apis.interface import ModelOutput
from replays.engine.scenes.production import Definition, Production, Record


@dataclass(frozen=True, slots=True)
class RecordedCall:
    # None when production did not record enough of the answer to serve it again.
    answer: ModelOutput | None
    messages: list[Message] = field(default_factory=list)
    # None when production did not record which tools it offered.
    tools: Sequence[Definition] | None = None
    errors: Sequence[ToolCall] = ()
    # The codes of the gaps in the run's trace, such as `redacted`.
    gaps: frozenset[str] = frozenset()
    # True for a placeholder after the last call, where a recording stops without a final answer.
    is_the_end: bool = False


@dataclass(slots=True)
class RecordedTurn:
    calls: list[RecordedCall] = field(default_factory=list)
    # Calls made by a guardrail or inside a tool. A trial may make them in any order, or not at all.
    nested_calls: list[RecordedCall] = field(default_factory=list)


class Recording:
    def __init__(self, production: Production, toolbox_definitions: Mapping[str, Definition]) -> None:
        self._production, self._definitions = production, toolbox_definitions

    def turn(self, number: int) -> RecordedTurn:
        return self._turns.get(number) or RecordedTurn()

    @cached_property
    def customer_messages(self) -> list[str]:
        """The message that opens each turn."""
        return read_person(self._production).messages

    @cached_property
    def _turns(self) -> dict[int, RecordedTurn]:
        """Computed on first use, since one turn with live model answers never needs it."""
        turns: dict[int, RecordedTurn] = defaultdict(RecordedTurn)
        numbers = TurnCounter(self._production)
        for run in self._production.runs:
            numbers.enter(run)
            for number, reply in numbers.replies_known_only_as_history():
                turns[number].calls = [RecordedCall(ModelOutput(reply))]
            for record, call in self._calls(run):
                if record["top_level"]:
                    turns[numbers.of_request(call.messages)].calls.append(call)
                else:
                    turns[numbers.latest].nested_calls.append(call)
        if self._production.runs and (end := self._end(turns[numbers.total].calls)):
            turns[numbers.total].calls.append(end)
        return dict(turns)

    def _calls(self, run: Run) -> Iterator[tuple[Record, RecordedCall]]:
        failed = {step.span_id for step in run.steps if step.error}
        records = [
            record
            for record in self._production.model_calls
            # Skip a call that failed: it was either retried or ended the run.
            if record["run_id"] == run.run_id and (record["answer"] or record["span_id"] not in failed)
        ]
        main = [record for record in records if record["top_level"]]
        following = dict(zip(map(id, main), main[1:], strict=False))
        unclaimed = list(run.tool_calls)
        for record in records:
            said = _messages().validate_python(record["answer"])
            if record["top_level"] and not any(message.content or message.requests for message in said):
                said = _answer_seen_later(record, following.get(id(record)), run)
            ids = record["tools"]
            known = ids and all(tool in self._definitions for tool in ids)
            tools = [self._definitions[tool] for tool in ids] if known else None
            messages = _messages().validate_python(record["messages"])
            yield record, _call(run, _answer(said, unclaimed), messages, tools)

    def _end(self, last_calls: list[RecordedCall]) -> RecordedCall | None:
        run = self._production.runs[-1]
        is_transcript = any(gap.code == "transcript_only" for gap in run.missing)
        if last_calls:
            stops_short = bool(last_calls[-1].answer and last_calls[-1].answer.requests)
        else:
            stops_short = is_transcript or (bool(self._production.model_calls) and not run.output)
        if not stops_short:
            return None
        # Only a transcript shows what the next request would have held.
        return replace(_call(run, None, run.messages if is_transcript else [], None), is_the_end=True)


class TurnCounter:
    """Numbers production's turns as a trial will, by how many messages the recorded customer has sent.

    Call `enter` for each run in order, and then `of_request` for that run's requests in order.
    """

    def __init__(self, production: Production) -> None:
        self._production = production
        # How many messages the person has sent by the end of the current run.
        self.total = 0
        self.latest = 0
        self._messages: list[Message] = []
        # For each message under the user's role, whether the person wrote it.
        self._by_person: list[bool] = []
        self._is_first_run = False

    def enter(self, run: Run) -> None:
        self._is_first_run = run is self._production.runs[0]
        self._messages = run.messages
        own = [message for message in run.messages if self._is_first_run or not message.earlier]
        # Only who spoke matters here. Tool results are left out, because reading them takes most of the time.
        alone = replace(run, messages=[said for said in own if said.role != "tool"], tool_calls=[])
        written = read_person(Production([alone], self._production.model_calls)).messages
        self.total += len(written)
        self.latest = self.total - max(len(written) - 1, 0)
        self._by_person = []
        for message in reversed(_from_user(run.messages)):
            self._by_person.insert(0, bool(written) and message.content == written[-1])
            if self._by_person[0]:
                written.pop()
        now = [said.role for said in own if not said.earlier and said.content and said.role != "tool"]
        is_transcript = any(call["span_id"] is None for call in self._production.model_calls)
        if not is_transcript and "user assistant user" not in " ".join(now):
            self.latest = self.total
        elif is_transcript and self._is_first_run:
            # A transcript may open with a greeting, which comes before any turn.
            self.latest = 0

    def of_request(self, messages: list[Message]) -> int:
        still_to_come = sum(self._by_person[len(_from_user(messages)) :])
        self.latest = max(self.latest, self.total - still_to_come)
        return self.latest

    def replies_known_only_as_history(self) -> Iterator[tuple[int, str]]:
        """An export may begin in the middle of a conversation, but the recorded customer starts it afresh."""
        turn = 0
        for message in self._messages if self._is_first_run else ():
            if message.earlier and message.content and message.content.strip():
                turn += message.role == "user"
                if message.role == "assistant" and not message.requests and turn < self.latest:
                    yield turn, message.content


def _from_user(messages: list[Message]) -> list[Message]:
    return [message for message in messages if message.role == "user"]


@cache
def _messages() -> TypeAdapter[list[Message]]:
    return TypeAdapter(list[Message])


def _call(
    run: Run, answer: ModelOutput | None, messages: list[Message], tools: list[Definition] | None
) -> RecordedCall:
    errors = [call for call in run.tool_calls if call.error is not None]
    return RecordedCall(answer, messages, tools, errors, frozenset(gap.code for gap in run.missing))


def _answer_seen_later(record: Record, following: Record | None, run: Run) -> list[Message]:
    """Finds an answer that its own span lacks, in the next request or else in the run's output."""
    if following is None:
        return [Message(role="assistant", content=run.output, images=[], earlier=False)]
    sent = record["messages"]
    if not sent or following["messages"][: len(sent)] != sent:
        return []
    added = _messages().validate_python(following["messages"][len(sent) :])
    return added[: next((at for at, said in enumerate(added) if said.role != "assistant"), None)]


def _answer(said: list[Message], unclaimed: list[ToolCall]) -> ModelOutput | None:
    content = "\n".join(message.content for message in said if message.content)
    requests = [_completed(request, unclaimed) for message in said for request in message.requests]
    if any(request.arguments is None for request in requests):
        return None
    if content or requests:
        return ModelOutput(content or None, requests)
    return ModelOutput("") if any(message.content == "" for message in said) else None


def _completed(request: ToolRequest, unclaimed: list[ToolCall]) -> ToolRequest:
    """Fills in arguments that the model call's span dropped, from the tool call's own span."""
    for at, call in enumerate(unclaimed):
        same_id = call.call_id == request.call_id or None in (call.call_id, request.call_id)
        if call.name == request.name and same_id:
            del unclaimed[at]
            return request if request.arguments is not None else replace(request, arguments=call.arguments)
    return request
