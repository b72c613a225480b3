"""Lists the writes after a fault, each with who chose it and whether it is a usual one."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from replays.engine.fault_trials.repeats import call_identity
from replays.engine.fault_trials.usual import UsualTrials
from replays.engine.tools.answers import ToolRules
from replays.engine.trial_server.log import Event

Chooser = Literal["recorded", "model", "code"]


@dataclass(frozen=True, slots=True)
class LaterWrite:
    call: Event
    # The calls between the spoiled one and this one.
    between: Sequence[Event]
    # A model may have chosen it, or else the code did.
    by_model: bool
    # An ordinary trial made the same call, apart from its `ignore_arguments`, or even with them.
    is_usual: bool
    is_word_for_word: bool


def later_writes(
    events: Sequence[Event], spoiled: Event, usual: UsualTrials, rules: ToolRules
) -> Iterator[LaterWrite]:
    """Leaves out a retry of the spoiled call, a recorded answer's request, and the agent's talk in Slack."""

    def identity(call: Event, loosely: bool = True) -> tuple[str, str]:
        return call_identity(call["tool"], call["arguments"], rules, loosely=loosely)

    chosen, usually = list(_with_choosers(events)), set(map(identity, usual.calls))
    exactly = {identity(call, loosely=False) for call in usual.calls}
    at = next(at for at, (call, _) in enumerate(chosen) if call is spoiled)
    later = [call for call, _ in chosen[at + 1 :]]
    for place, (call, chooser) in enumerate(chosen[at + 1 :]):
        if call["effect"] != "write" or call.get("slack_method") or chooser == "recorded":
            continue
        if (own := identity(call)) != identity(spoiled):
            yield LaterWrite(
                call,
                later[:place],
                by_model=chooser == "model",
                is_usual=own in usually,
                is_word_for_word=identity(call, loosely=False) in exactly,
            )


def _with_choosers(events: Sequence[Event]) -> Iterator[tuple[Event, Chooser]]:
    """A model's request accounts for one call, so a second call of that tool is the code's."""
    waiting: dict[str, list[str]] = defaultdict(list)
    for event in events:
        if event["kind"] == "model_call":
            for request in event["answer"]["requests"]:
                waiting[request["name"]].append(event["source"])
        elif event["kind"] in ("tool_call", "unanswered_call"):
            if sources := waiting[event["tool"]]:
                yield event, "recorded" if sources.pop() == "recorded" else "model"
            else:
                # The model may know the tool by another name.
                yield event, "model" if any(waiting.values()) else "code"
