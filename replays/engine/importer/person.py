"""Read the person's own messages from a recording, and find the values that only the agent told them.

A simulated customer must not know such a value in advance. If the agent invented a ticket number and the
person repeated it, a customer who knew it would hand it to the agent in every trial.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from evals.scoring.tool_calls.identifiers import KnownTokens
from portal.traces.run import Message, Run
from replays.engine.scenes.production import Production

LEFT_OUT = "[what the agent named]"

# The group is atomic because Debian 12's Python keeps half a repeat of a plain group under *+.
_TOKEN = re.compile(r"[0-9]{1,3}(?:,[0-9]{3})+(?:\.[0-9]+)?|[A-Za-z0-9]++(?>[-_.@+][A-Za-z0-9]++)*+")
_NUMBER = re.compile(r"[0-9,.]+")
_QUOTED = re.compile(r"`([^`\s]{1,200})`")
# "4th", "11am" and "24-hour" are ordinary words.
_EVERYDAY = re.compile(r"(?i)[0-9]{1,2}(?:st|nd|rd|th|am|pm|-[a-z]{3,})")
_ADDRESS_OR_SYMBOL = re.compile(r"[@_]|[a-z]{2}\.[a-z]{2}|[A-Z]{2}-[A-Z]{2}")
# A longer token is data, such as base64, which nobody types again.
_LONGEST_VALUE = 200

Event = tuple[Literal["person", "agent", "tool"], Any]


@dataclass(slots=True)
class PersonMessages:
    messages: list[str] = field(default_factory=list)
    # The values that the agent said before the person or any tool had, each with a pattern for its spellings.
    agent_values: dict[str, re.Pattern[str]] = field(default_factory=dict)

    def filtered(self, text: str) -> str:
        for value in sorted(self.agent_values, key=len, reverse=True):
            text = self.agent_values[value].sub(LEFT_OUT, text)
        return text

    def repeated(self) -> list[str]:
        return [value for value, found in self.agent_values.items() if any(map(found.search, self.messages))]


def read_person(production: Production) -> PersonMessages:
    person, known = PersonMessages(), KnownTokens()
    is_transcript = any(call["span_id"] is None for call in production.model_calls)
    for turn, run in enumerate(production.runs):
        for speaker, said in _events(run, first=turn == 0, is_transcript=is_transcript):
            if speaker == "person":
                person.messages.append(said)
            if speaker != "agent":
                known.learn(said)
                continue
            for value in _values(said):
                pattern = _any_spelling(value)
                told = not known.unexplained("id", _plain_number(value)) or any(
                    map(pattern.search, person.messages)
                )
                if not told:
                    person.agent_values.setdefault(value, pattern)
    return person


def _events(run: Run, *, first: bool, is_transcript: bool) -> Iterator[Event]:
    # An export may begin in the middle of a conversation, whose start is then known only as history.
    if first:
        yield from _spoken([message for message in run.messages if message.earlier])
    now = list(_spoken([message for message in run.messages if not message.earlier]))
    speakers = " ".join(speaker for speaker, _ in now if speaker != "tool")
    if run.input and not is_transcript and "person agent person" not in speakers:
        # The run's input is the person's words before any template or added context.
        now = [("person", run.input), *(event for event in now if event[0] != "person")]
    last = [now.pop()] if now and now[-1][0] == "agent" else []
    yield "tool", [step.documents for step in run.steps]
    yield from now
    yield from (("tool", part) for call in run.tool_calls for part in (call.result, call.error))
    yield from last
    yield "agent", run.output or ""


def _spoken(messages: Sequence[Message]) -> Iterator[Event]:
    acted = False
    for message in messages:
        if not message.content or not message.content.strip() or message.role == "system":
            continue
        if message.role == "assistant":
            acted = "Action" in message.content
        # ReAct agents hand a tool's result back under the user's role.
        if message.role == "tool" or (acted and message.content.startswith("Observation:")):
            yield "tool", message.content
        else:
            yield "person" if message.role == "user" else "agent", message.content


def _values(text: str) -> Iterator[str]:
    """The codes, numbers, addresses and names in backticks in a text, but no plain words."""
    quoted = set(_QUOTED.findall(text))
    for token in dict.fromkeys(_TOKEN.findall(text)):
        if 3 <= len(token) <= _LONGEST_VALUE and not _EVERYDAY.fullmatch(token):
            named = token in quoted and not token.isalpha()
            if named or re.search("[0-9]", token) or _ADDRESS_OR_SYMBOL.search(token):
                yield token


def _plain_number(value: str) -> str:
    return re.sub(r",|\.0+$", "", value) if _NUMBER.fullmatch(value) else value


def _any_spelling(value: str) -> re.Pattern[str]:
    """People retype PRN-4F-EAST as "prn 4f east", and 1,200.00 as 1200."""
    if _NUMBER.fullmatch(value):
        digits = ",?".join(map(re.escape, _plain_number(value)))
        return re.compile(rf"(?<![A-Za-z0-9])(?<![A-Za-z0-9][-_.]){digits}(?:\.0+)?(?![0-9])")
    parts = r"[-_.@+\s]?".join(re.split(r"[-_.@+]", value))
    return re.compile(rf"(?i)(?<![A-Za-z0-9]){parts}(?![A-Za-z0-9])")
