"""Notices an agent that has forgotten, in a trial, what it remembered in production.

Such an agent behaves differently for a reason that is not the change under test, so its trial says nothing.
With a live model or a model customer the words differ from production's. So each side's requests are
searched for that side's own earlier turns, and only how many were found is compared.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from evals.scoring.text import clip
from portal.traces.run import Message
from replayproof.common.text import counted
from replays.engine import WHERE_SET
from replays.engine.model_proxy.apis.interface import ModelRequest, system_prompt_in
from replays.engine.model_proxy.recording import Recording
from replays.engine.trial_server.log import Fault, TrialLog

# A shorter text, such as "yes", may be inside another by chance.
_DISTINCTIVE_CHARACTERS = 12
# A Slack app takes its own mention out of a message.
_NOT_WORDS = re.compile(r"(?:<[@#!][^<>]{0,100}>|\\n|\W)+")
_ON_PURPOSE = f"If the agent now keeps less on purpose, set agent.allow_less_history to true in {WHERE_SET}."


class _ShownHistory:
    """What a request shows the model up to the user's last message."""

    def __init__(self, messages: Sequence[Message]) -> None:
        last = max((at for at, message in enumerate(messages) if message.role == "user"), default=-1)
        self._messages = messages[: last + 1]
        self.tools_called = {request.name for message in self._messages for request in message.requests}

    @cached_property
    def texts(self) -> list[str]:
        return [_words(said.content) for said in self._messages if said.content and said.role != "tool"]

    def quotes(self, text: str, current: str) -> bool:
        """Whether it holds the text other than in the current message. History may be pasted into one."""
        return bool(text.strip()) and sum(each.count(text) for each in self.texts) > current.count(text)

    def has_message(self, text: str, current: str) -> bool:
        return self.texts.count(text) > (text == current)


@dataclass(frozen=True, slots=True)
class _Remembered:
    turns: int
    tools_called: set[str]
    system: str | None


class HistoryCheck:
    def __init__(self, log: TrialLog, recording: Recording) -> None:
        self._log, self._recording = log, recording
        self._requests: dict[int, list[ModelRequest]] = defaultdict(list)

    def note_request(self, model_request: ModelRequest) -> None:
        with self._log.changed:
            self._requests[self._log.turn].append(model_request)

    def conclude(self) -> Fault | None:
        """Call it after the agent has ended, since any request of a turn may be the one with the history."""
        with self._log.changed:
            lacks = (self._lack_in(turn) for turn in sorted(self._requests) if turn > 1)
            message = next(filter(None, lacks), None)
        return Fault("harness", "history_missing", f"{message} {_ON_PURPOSE}") if message else None

    def _lack_in(self, turn: int) -> str | None:
        requests = self._requests[turn]
        # A model customer may go on for longer than production's did.
        expected = self._in_production(min(turn, len(self._recording.customer_messages)))
        if not expected or any(request.has_stored_history for request in requests):
            return None
        uses_tools = any(request.functions for each in self._requests.values() for request in each)
        if uses_tools and not any(each.functions or each.system == expected.system for each in requests):
            # Only a guardrail or a router asked a model in this turn.
            return None
        prompts = [_ShownHistory(request.messages) for request in requests]
        if (carried := max(self._turns_carried(prompts, turn))) < expected.turns:
            return (
                f"In turn {turn} the agent showed its model {carried or 'none'} of the earlier turns, where "
                f"production's had {counted(expected.turns, 'earlier turn')}. Give the model the whole "
                "conversation that chat() passes, or keep the agent's memory under conversation_id() and "
                "set agent.input to persistent."
            )
        window = (
            call for call in self._log.of_kind("model_call") if 0 < turn - call["turn"] <= expected.turns
        )
        called = {request["name"] for call in window for request in call["answer"]["requests"]}
        if lost := (expected.tools_called & called).difference(*(each.tools_called for each in prompts)):
            names = ", ".join(sorted(name[:100] for name in lost))
            if any(call["source"] == "live" for call in self._log.of_kind("model_call")):
                return (
                    f"In turn {turn} the agent did not show its model the earlier calls of {names}, which "
                    "production's history has. Pass tool_calls=True to chat() (toolCalls: true in "
                    "TypeScript), or keep the agent's memory under conversation_id()."
                )
            # No model read these requests, so they differ from production's as a changed prompt does.
            if not self._log.of_kind("divergence"):
                summary = (
                    f"the earlier calls of {clip(names, 60)} are missing; pass tool_calls=True to chat()"
                )
                self._log.add("divergence", turn=turn, call=1, summary=summary, diff="")
        return None

    def _turns_carried(self, prompts: list[_ShownHistory], turn: int) -> Iterator[int]:
        """An agent may reword the customer's message, so its own reply also shows that it has a turn."""
        spoken = [(event, _words(event["content"] or "")) for event in self._log.of_kind("message")]
        current = next((text for event, text in spoken if event["turn"] == turn), "")
        earlier = [(event["turn"], text) for event, text in spoken if 0 < event["turn"] < turn]
        for prompt in prompts:
            yield len({number for number, text in earlier if prompt.quotes(text, current)})

    def _in_production(self, turn: int) -> _Remembered | None:
        if turn < 2:
            return None
        *earlier, current = map(_words, self._recording.customer_messages[:turn])
        # A prompt may hold an example that a customer happened to repeat.
        fixed = "".join(_words(system_prompt_in(c.messages) or "") for c in self._recording.turn(1).calls[:1])
        quotable = {text for text in earlier if len(text) > _DISTINCTIVE_CHARACTERS and text not in fixed}
        for call in self._recording.turn(turn).calls:
            prompt = _ShownHistory(call.messages)
            carried = sum(
                prompt.quotes(text, current) if text in quotable else prompt.has_message(text, current)
                for text in set(earlier)
                if text.strip()
            )
            if carried:
                return _Remembered(carried, prompt.tools_called, system_prompt_in(call.messages))
        return None


def _words(text: str) -> str:
    """With a space at each end, so that only whole words are found in another text."""
    return _NOT_WORDS.sub(" ", f" {text} ").lower()
