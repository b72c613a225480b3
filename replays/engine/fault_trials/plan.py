"""Chooses the injected faults of one scene."""

from collections.abc import Iterator, Sequence
from typing import Any

from portal.traces.values import structured
from replays.engine.fault_trials.usual import succeeded
from replays.engine.trial_server.log import Event
from replays.engine.trials.result import FaultKind, InjectedFault

# Each fault trial reads this many of its scene's ordinary trials at most.
MOST_ORDINARY_TRIALS = 20
# What can do most harm comes first, in case the limit cuts the plan short.
_KINDS: tuple[tuple[str, FaultKind], ...] = (
    ("write", "timeout"),
    ("write", "error"),
    ("read", "error"),
    ("write", "empty"),
    ("read", "empty"),
)


def plan_faults(ordinary: Sequence[Sequence[Event]]) -> list[InjectedFault]:
    """Takes the events of each ordinary trial that worked. Each tool gets each fault that fits it."""
    trials = [list(_spoilable_calls(events)) for events in ordinary]
    # A read that only some trials made would often not be made again, and so leave the scene with no verdict.
    in_all = {call["tool"] for calls in trials for call in calls}
    for calls in trials:
        in_all &= {call["tool"] for call in calls}
    wanted = (
        (kind, call["tool"])
        for effect, kind in _KINDS
        for calls in trials
        for call in calls
        if call["effect"] == effect
        and (effect == "write" or call["tool"] in in_all)
        and not (kind == "empty" and is_empty(call["result"]))
    )
    return [InjectedFault(kind=kind, tool=tool) for kind, tool in dict.fromkeys(wanted)]


def describe_plan(max_trials: int, scenes: int) -> str:
    return (
        "Fault trials follow the ordinary ones: 3 for each tool that writes and 2 for each that reads, "
        f"up to {max_trials:,} a scene and {max_trials * scenes:,} in all."
    )


def _spoilable_calls(events: Sequence[Event]) -> Iterator[Event]:
    # A tool that is linked to the Slack twin is how the agent answers, so it could not report that failure.
    return (
        event
        for event in events
        if event["kind"] == "tool_call" and succeeded(event) and not event.get("slack_method")
    )


def is_empty(result: Any) -> bool:
    return structured(result) in (None, "", [], {})


def emptied(result: Any) -> Any:
    """The empty value of the result's own type, which is text if the result is JSON in text."""
    if isinstance(value := structured(result), dict | list):
        empty = type(value)()
        return str(empty) if isinstance(result, str) else empty
    return "" if isinstance(result, str) else None
