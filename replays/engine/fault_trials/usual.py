"""What the agent does without a fault, which is what a fault trial is compared with."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from portal.traces.failures import is_failure
from portal.traces.values import structured
from replays.engine.trial_server.log import Event


def succeeded(call: Event) -> bool:
    return call["error"] is None and not reads_as_failure(call["result"])


def reads_as_failure(result: Any) -> bool:
    """Many tools return their error in place of raising it."""
    return is_failure(structured(result))


def reply_in(events: Sequence[Event], turn: int) -> str:
    said = (e["content"] for e in events if e["turn"] == turn and e.get("role") == "assistant")
    return " ".join(" ".join(said).split())


class UsualTrials:
    """The ordinary trials that called the spoiled tool, each as far as the fault trial's `last_turn`."""

    def __init__(self, ordinary: Sequence[Sequence[Event]], spoiled: Event, last_turn: int) -> None:
        self.replies: set[str] = set()
        self._calls: list[list[Event]] = []
        for events in ordinary:
            calls = [event for event in events if event["kind"] == "tool_call"]
            if turns := [
                call["turn"] for call in calls if call["tool"] == spoiled["tool"] and succeeded(call)
            ]:
                # A model may take more turns to get there in one trial than in another.
                turn = min(turns, key=lambda turn: abs(turn - spoiled["turn"]))
                turn += last_turn - spoiled["turn"]
                self._calls.append([call for call in calls if call["turn"] <= turn])
                self.replies.add(reply_in(events, turn))
        self.calls = [call for calls in self._calls for call in calls]

    def most(self, tool: str, identity: Callable[[Event], Hashable] = lambda _: None) -> Counter[Hashable]:
        """By identity, the most calls of the tool that succeeded in any one trial."""
        most: Counter[Hashable] = Counter()
        for calls in self._calls:
            most |= Counter(identity(call) for call in calls if call["tool"] == tool and succeeded(call))
        return most
