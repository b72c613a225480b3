"""The log of what happens in one trial, which its services write to from their threads."""

import threading
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal, Self

from portal.traces.failures import is_blank
from portal.traces.run import Message
from portal.traces.span_reader import ToolDefinition

Event = dict[str, Any]
# Who can be at fault. It is never the agent, whose mistakes are scored as failures.
Party = Literal["customer", "judge", "replay", "harness"]


@dataclass(slots=True)
class Fault(Exception):
    """The reason that a trial is invalid and says nothing about the agent. The message says what to do."""

    party: Party
    code: str
    message: str

    @classmethod
    def of_harness(cls, error: Exception) -> Self:
        message = f"Replayproof itself failed ({type(error).__name__}: {error}). Please report it."
        return cls("harness", "harness_error", message)

    @classmethod
    def of_unread_request(cls, reason: str) -> Self:
        message = f"One of the agent's requests was not read, so a tool call may have gone unseen. {reason}"
        return cls("harness", "request_not_read", message)


class TrialLog:
    def __init__(self) -> None:
        self.events: list[Event] = []
        # The tools whose calls reach the trial, and the tools that the agent offered its model.
        self.wrapped_tools: set[str] = set()
        self.offered_tools: dict[str, ToolDefinition] = {}
        # The number of messages that the customer has sent.
        self.turn = 0
        self.fault: Fault | None = None
        # Why a failure of this trial may not be the agent's. It does not stand in the way of a pass.
        self.doubt: Fault | None = None
        # Why the trial ended, valid or not. Setting it makes every waiting thread stop.
        self.ended: str | None = None
        self.last_activity = time.monotonic()
        self.calls_in_flight = 0
        # Each is called under the lock with the messages of every model request.
        self.request_listeners: list[Callable[[list[Message]], None]] = []
        # Each is called under the lock when the agent says something, with whether that ends its turn.
        self.reply_listeners: list[Callable[[bool], None]] = []
        # The trial's one lock, which is reentrant. It also guards the state of the trial's services.
        self.changed = threading.Condition()

    def add(self, kind: str, **fields: Any) -> Event:
        event = {"kind": kind, "turn": self.turn, "time_ns": time.time_ns(), **fields}
        with self.changing():
            self.events.append(event)
        return event

    def of_kind(self, *kinds: str) -> list[Event]:
        return [event for event in self.events if event["kind"] in kinds]

    def spoil(self, fault: Fault) -> None:
        """Ends the trial as invalid. A fault after the trial's end is only a consequence, and is ignored."""
        with self.changing():
            if not self.ended:
                self.fault, self.ended = fault, "fault"

    def spoil_by_error(self, error: Exception) -> Fault:
        fault = Fault.of_harness(error)
        self.add("harness_error", traceback="".join(traceback.format_exception(error)))
        self.spoil(fault)
        return fault

    def invalidate(self, fault: Fault) -> None:
        """Records a fault that shows only after the trial's end. An earlier fault and `ended` are kept."""
        with self.changing():
            self.fault = self.fault or fault

    def finish(self, reason: str) -> None:
        with self.changing():
            self.ended = self.ended or reason

    @contextmanager
    def changing(self) -> Iterator[None]:
        with self.changed:
            yield
            self.last_activity = time.monotonic()
            self.changed.notify_all()

    @contextmanager
    def in_flight(self) -> Iterator[None]:
        """Marks a slow call in progress, during which a silent agent has not finished its turn."""
        with self.changing():
            self.calls_in_flight += 1
        try:
            yield
        finally:
            with self.changing():
                self.calls_in_flight -= 1

    def wait(self, until: Callable[[], object], seconds: float | None) -> bool:
        """Waits for the condition, and returns whether it holds. Returns False as soon as the trial ends."""
        with self.changed:
            self.changed.wait_for(lambda: self.ended or until(), seconds)
            return not self.ended and bool(until())


def answered_turns(events: Sequence[Event]) -> set[int]:
    """The turns in which the agent replied, or acted in Slack."""
    answered, reactions = set(), Counter[int]()
    for event in events:
        method = event.get("method") if event["kind"] == "slack_call" else event.get("slack_method")
        if event["kind"] == "message" and event["role"] == "assistant" and not is_blank(event["content"]):
            answered.add(event["turn"])
        elif event.get("source") == "twin" and not method:
            # Stored events may not name the Slack method that a linked tool used.
            answered.add(event["turn"])
        elif method and event.get("error") is None:
            # A reaction that is removed again only showed that the agent was working.
            reactions[event["turn"]] += {"reactions.add": 1, "reactions.remove": -1}.get(method, 0)
            if method in ("chat.postMessage", "chat.postEphemeral") and _posts_without_words(event):
                answered.add(event["turn"])
    return answered | set(+reactions)


def _posts_without_words(event: Event) -> bool:
    """Whether a post is an answer that no `message` event shows. The twin's text posts already have one."""
    given = event["arguments"] if isinstance(event["arguments"], dict) else {}
    if event.get("source") == "replayed":
        return any(isinstance(value, str) and not is_blank(value) for value in given.values())
    return any(given.get(part) not in (None, "", "[]", []) for part in ("blocks", "attachments"))
