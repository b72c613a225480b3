"""Whether a trial's agent went without a model call that it needed, and whose fault that was."""

import re
from collections.abc import Sequence

from replays.engine.world.log import Event

# The one error that is no failure: the agent no longer wanted the answer.
STOPPED_READING = "The agent stopped reading before the answer was complete."
# A deadline on a slow provider looks just like an agent that had read enough, until it uses what it read.
CUT_OFF = "The agent hung up on an answer that was still arriving, and used none of it."
# Of the start of such an answer, how many words show that it was used.
_WORDS_USED = 3

# Any other 4xx says that the request itself is wrong.
_PROVIDERS_4XX = frozenset({401, 402, 403, 407, 408, 409, 423, 424, 425, 429, 451, 498, 499})
# Gemini and xAI answer a bad key with 400, as Anthropic and LiteLLM do spent credit. Only the words tell.
_PROVIDERS_WORDS = re.compile(
    r"(?:invalid|incorrect|wrong|bad|missing|expired|revoked|no|valid) (?:x )?(?:api ?key|credential)"
    r"|(?:api ?key|credentials?|access token|key) (?:is |has |was |has been )?"
    r"(?:not valid|not found|invalid|incorrect|missing|expired|revoked|disabled|blocked)"
    r"|(?:invalid|expired|bad) (?:key\b|auth)|authentication|unauthori[sz]ed|unauthenticated"
    r"|permission denied"
    r"|(?:insufficient|out of|not enough|no|more|purchase) (?:\w+ )?(?:credit|balance|funds)"
    r"|credit balance|credits? (?:\w+ ){0,2}(?:exhausted|spent|depleted|used up)|balance is too low"
    r"|\bquota|\bbilling\b|payment required|arrearage|(?:usage|spend|spending|rate) limit"
    r"|(?:exceeded ?|over )budget|budget (?:has been )?exceeded|overloaded"
    r"|(?:account|organization) (?:\w+ ){0,2}(?:disabled|deactivated|suspended)|location is not supported"
)
_STATUS = re.compile(r"answered HTTP (\d{3})")


def is_providers_status(status: int) -> bool:
    return status in _PROVIDERS_4XX or not 400 <= status < 500


def names_the_account(error_text: str) -> bool:
    """Whether an error speaks of the key, the credit or a limit of the account, and not of the request."""
    return bool(_PROVIDERS_WORDS.search(re.sub(r"[_-]", " ", error_text[:4000].lower())))


def unrecovered_model_failure(events: Sequence[Event]) -> Event | None:
    """A model call that failed and was never retried with success. A provider's failure comes first.

    In what is returned, `provider_failed` says whose fault it was: the provider's makes the trial invalid,
    and the agent's own is a crash.
    """
    calls = [event for event in events if event.get("kind") == "model_call"]
    answered = [(at, call) for at, call in enumerate(calls) if _was_answered(call)]
    failures = [
        call | {"provider_failed": _is_providers(call)}
        for at, call in enumerate(calls)
        if _failed(call)
        and not any(later > at and _retries(retry, call) for later, retry in answered)
        and not (call.get("error") == CUT_OFF and _was_used(call, events))
    ]
    return min(failures, key=lambda call: not call["provider_failed"], default=None)


def _was_used(call: Event, events: Sequence[Event]) -> bool:
    """Whether the agent went on to say how the answer began, or to make a call that it asks for."""
    content, requests = call["answer"]["content"] or "", call["answer"]["requests"]
    in_turn = [event for event in events if event["turn"] == call["turn"]]
    asked_for = [content, *(request["name"] for request in requests)]
    if any(e["tool"] in each for e in in_turn if e["kind"] == "tool_call" for each in asked_for):
        return True
    read, start = " ".join(content.split()), content.split()[:_WORDS_USED]
    said = (" ".join(e["content"].split()) for e in in_turn if e.get("role") == "assistant")
    return any(
        each and (each in read or (len(start) == _WORDS_USED and " ".join(start) in each)) for each in said
    )


def _failed(call: Event) -> bool:
    return bool(call.get("provider_failed")) or call.get("error") not in (None, STOPPED_READING)


def _was_answered(call: Event) -> bool:
    read_some = any((call.get("answer") or {}).values())
    return not _failed(call) and (call.get("error") is None or read_some)


def _is_providers(call: Event) -> bool:
    """Stored events can hold a status or code that was taken for the agent's when they were written."""
    error = call.get("error") or ""
    status = _STATUS.search(error)
    by_status = status and is_providers_status(int(status[1]))
    return bool(call.get("provider_failed") or by_status or names_the_account(error))


def _retries(call: Event, failed: Event) -> bool:
    if failed.get("question") is not None:
        return bool(call.get("question") == failed["question"])
    # Without that number, the system prompt and the times are all that an event keeps of its request.
    if failed.get("api") is None:
        # A GET, whose successful repeat left no event.
        return bool(call.get("turn") == failed.get("turn"))
    began = call.get("time_ns", 0) - int((call.get("duration_ms") or 0) * 1e6)
    alike = all(call.get(key) == failed.get(key) for key in ("turn", "api", "system"))
    return alike and began >= failed.get("time_ns", 0)
