"""What a trial's events show of whether the agent worked. Live and uploaded trials are read alike."""

from collections.abc import Sequence
from functools import partial

from portal.traces.failures import is_empty_structure
from portal.traces.values import structured
from replays.engine.answers.failures import unrecovered_model_failure
from replays.engine.trials.result import Cause
from replays.engine.world.log import Event, answered_turns

# These end a trial in the middle of a turn, which the agent then had no chance to answer.
_ENDS_MID_TURN = ("fault", "crash", "recording_ended", "too_many_calls")


def model_failure(events: Sequence[Event]) -> Cause | None:
    """A model call that the agent went without. The provider's fault is the harness's, so no verdict."""
    if not (call := unrecovered_model_failure(events)):
        return None
    what = f"A model call in turn {call['turn']} failed, and no retry of it succeeded. {call['error']}"
    if call["provider_failed"]:
        advice = "Check the agent's key, credit and provider, and run the test again."
        return Cause(party="harness", code="provider_failed", message=f"{what} {advice}")
    advice = "The agent went on without the answer. Check the request's model, size and fields."
    return Cause(party="agent", code="model_call_failed", message=f"{what} {advice}")


def unanswered_turn(events: Sequence[Event], ended: str) -> Cause | None:
    """The first turn in which the agent neither said anything nor acted in Slack."""
    turns = max((event["turn"] for event in events), default=0) - (ended in _ENDS_MID_TURN)
    answered = answered_turns(events)
    if (turn := next((turn for turn in range(1, turns + 1) if turn not in answered), None)) is None:
        return None
    message = (
        f"The agent's answer in turn {turn} was missing or blank, or was empty JSON. "
        "Does chat()'s function return text for the person to read?"
    )
    return Cause(party="agent", code="agent_silent", message=message)


def without_empty_answers(events: Sequence[Event], productions: Sequence[str]) -> list[Event]:
    """JSON with nothing in it is no answer, unless production's answers show that it can be one."""
    if any(map(is_empty_structure, productions)):
        return list(events)
    # Where production answered with JSON, an empty list says that nothing was found.
    lists_count = any(structured(each) is not each for each in productions)
    is_empty = partial(is_empty_structure, lists_count=lists_count)
    return [e for e in events if not (e.get("role") == "assistant" and is_empty(e["content"]))]


def played_out(events: Sequence[Event], ended: str, messages: int) -> bool:
    """Whether the agent had answered all that production's agent did, of the person's `messages`."""
    turns = max((event["turn"] for event in events), default=0)
    if ended == "recording_ended":
        # A farewell that production left unanswered too. A recording that stops after a call is cut short.
        began = any(
            event["turn"] == turns and event["kind"] in ("model_call", "tool_call") for event in events
        )
        return turns == messages > 1 and not began
    return ended == "turn_limit" and turns >= messages
