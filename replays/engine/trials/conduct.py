"""What a trial's events show of whether the agent worked. Live and uploaded trials are read alike."""

from collections import Counter
from collections.abc import Sequence

from portal.traces.values import is_blank
from replays.engine.answers.failures import unrecovered_model_failure
from replays.engine.trials.result import Cause
from replays.engine.world.log import Event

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


def silence(events: Sequence[Event], ended: str) -> Cause | None:
    """The first turn in which the agent neither said anything nor acted in Slack."""
    turns = max((event["turn"] for event in events), default=0) - (ended in _ENDS_MID_TURN)
    answered = answered_turns(events)
    if (turn := next((turn for turn in range(1, turns + 1) if turn not in answered), None)) is None:
        return None
    message = (
        f"The agent's answer in turn {turn} was missing or blank. Does chat()'s function return its text?"
    )
    return Cause(party="agent", code="agent_silent", message=message)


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
