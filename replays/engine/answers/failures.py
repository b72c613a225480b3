"""Whether a trial's agent went without a model call that it needed, and whose fault that was."""

import re
from collections.abc import Sequence

from portal.traces.model_exchanges import is_the_answer
from replays.engine.world.log import Event

# The one error that is no failure: the agent no longer wanted the answer.
STOPPED_READING = "The agent stopped reading before the answer was complete."
# The rest of it may have asked for a write, and a deadline on a slow provider looks just the same.
CUT_OFF = "The agent hung up on an answer that was still arriving."
AT_LIMIT = "The model's answer was cut off at its limit of tokens. Raise the limit."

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


def mentions_the_account(error_text: str) -> bool:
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
        and not any(later > at and _is_retry_of(retry, call) for later, retry in answered)
        and not (call.get("error") == CUT_OFF and _was_acted_on(call, events))
    ]
    # A short limit was taken to be a label's, until the person got those words for an answer.
    labels = (call for _, call in answered if call.get("at_limit"))
    failures += [
        call | {"error": AT_LIMIT, "provider_failed": True}
        for call in labels
        if _reached_the_customer(call, events)
    ]
    return min(failures, key=lambda call: not call["provider_failed"], default=None)


def _reached_the_customer(call: Event, events: Sequence[Event]) -> bool:
    told = (e["content"] for e in events if e.get("role") == "assistant" and e["turn"] == call["turn"])
    return any(is_the_answer((call["answer"]["content"] or "").strip(), answer) for answer in told)


def _was_acted_on(call: Event, events: Sequence[Event]) -> bool:
    """Whether the agent made a call that the part which it had read asks for."""
    asked_for = [
        call["answer"]["content"] or "",
        *(request["name"] for request in call["answer"]["requests"]),
    ]
    called = (e["tool"] for e in events if e["kind"] == "tool_call" and e["turn"] == call["turn"])
    return any(tool in each for tool in called for each in asked_for)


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
    return bool(call.get("provider_failed") or by_status or mentions_the_account(error))


def _is_retry_of(call: Event, failed: Event) -> bool:
    if failed.get("question") is not None:
        return bool(call.get("question") == failed["question"])
    # Without that number, the system prompt and the times are all that an event keeps of its request.
    if failed.get("api") is None:
        # A GET, whose successful repeat left no event.
        return bool(call.get("turn") == failed.get("turn"))
    began = call.get("time_ns", 0) - int((call.get("duration_ms") or 0) * 1e6)
    alike = all(call.get(key) == failed.get(key) for key in ("turn", "api", "system"))
    return alike and began >= failed.get("time_ns", 0)
