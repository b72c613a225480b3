"""What happens in a trial, as its services report it from their threads."""

import threading
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal, Self

from portal.traces.failures import is_blank
from portal.traces.span_reader import ToolDefinition

Event = dict[str, Any]
# Never the agent: what the agent does wrong is a failure, and is scored.
Party = Literal["customer", "judge", "replay", "harness"]


@dataclass(slots=True)
class Fault(Exception):
    """Why a trial says nothing about the agent. The message says what to do next."""

    party: Party
    code: str
    message: str

    @classmethod
    def of_harness(cls, error: Exception) -> Self:
        message = f"Replayproof itself failed ({type(error).__name__}: {error}). Please report it."
        return cls("harness", "harness_error", message)


class TrialLog:
    def __init__(self) -> None:
        self.events: list[Event] = []
        # The agent's tools: those that reach the trial, and those that it offered its model.
        self.wrapped_tools: set[str] = set()
        self.offered_tools: dict[str, ToolDefinition] = {}
        # The number of messages that the customer has sent.
        self.turn = 0
        self.fault: Fault | None = None
        # Set when the trial must end now, validly or not.
        self.ended: str | None = None
        self.last_activity = time.monotonic()
        self.calls_in_flight = 0
        # Reentrant. It also guards the state of the trial's services.
        self.changed = threading.Condition()

    def add(self, kind: str, **fields: Any) -> Event:
        event = {"kind": kind, "turn": self.turn, "time_ns": time.time_ns(), **fields}
        with self.changing():
            self.events.append(event)
        return event

    def of_kind(self, kind: str) -> list[Event]:
        return [event for event in self.events if event["kind"] == kind]

    def spoil(self, fault: Fault) -> None:
        """Ends the trial as invalid. What goes wrong after its end is an effect, and is dropped."""
        with self.changing():
            if not self.ended:
                self.fault, self.ended = fault, "fault"

    def spoil_by_error(self, error: Exception) -> Fault:
        """For a bug in Replayproof itself: logs the traceback, and ends the trial as invalid."""
        fault = Fault.of_harness(error)
        self.add("harness_error", traceback="".join(traceback.format_exception(error)))
        self.spoil(fault)
        return fault

    def invalidate(self, fault: Fault) -> None:
        """For what shows only once the trial is over. An earlier fault stands, and so does how it ended."""
        with self.changing():
            self.fault = self.fault or fault

    def finish(self, reason: str) -> None:
        with self.changing():
            self.ended = self.ended or reason

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Holds the lock, and then wakes whoever waits."""
        with self.changed:
            yield
            self.last_activity = time.monotonic()
            self.changed.notify_all()

    @contextmanager
    def in_flight(self) -> Iterator[None]:
        """While a slow call is being answered, a silent agent is not done with its turn."""
        with self.changing():
            self.calls_in_flight += 1
        try:
            yield
        finally:
            with self.changing():
                self.calls_in_flight -= 1

    def wait(self, until: Callable[[], object], seconds: float | None) -> bool:
        """Returns early, and false, when the trial ends."""
        with self.changed:
            self.changed.wait_for(lambda: self.ended or until(), seconds)
            return not self.ended and bool(until())


def answered_turns(events: Sequence[Event]) -> set[int]:
    answered, reactions = set(), Counter[int]()
    for event in events:
        method = event.get("method") if event["kind"] == "slack_call" else event.get("slack_method")
        if event["kind"] == "message" and event["role"] == "assistant" and not is_blank(event["content"]):
            answered.add(event["turn"])
        elif event.get("source") == "twin" and not method:
            # Run records need not name a linked tool's method.
            answered.add(event["turn"])
        elif method and event.get("error") is None:
            # A reaction that is taken off again only said that the agent was at work.
            reactions[event["turn"]] += {"reactions.add": 1, "reactions.remove": -1}.get(method, 0)
            if method in ("chat.postMessage", "chat.postEphemeral") and _posts_without_words(event):
                answered.add(event["turn"])
    return answered | set(+reactions)


def _posts_without_words(event: Event) -> bool:
    """A post that the twin holds as text is the turn's message already."""
    given = event["arguments"] if isinstance(event["arguments"], dict) else {}
    if event.get("source") == "replayed":
        return any(isinstance(value, str) and not is_blank(value) for value in given.values())
    return any(given.get(part) not in (None, "", "[]", []) for part in ("blocks", "attachments"))
