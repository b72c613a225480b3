"""Decides whether a failed model call was retried with success, and whose fault it was if not."""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

from portal.traces.model_exchanges import is_the_answer
from replays.engine.model_proxy.apis.interface import Document, ModelRequest
from replays.engine.trial_server.http import AgentRequest
from replays.engine.trial_server.log import Event

# The only error that is not a failure: the agent no longer wanted the answer.
STOPPED_READING = "The agent stopped reading before the answer was complete."
# This is a failure. The unread part may have asked for a write, and an agent's deadline on a slow provider
# looks just the same.
CUT_OFF = "The agent hung up on an answer that was still arriving."
AT_LIMIT = "The model's answer was cut off at its limit of tokens. Raise the limit."

# Any other 4xx says that the request itself is wrong.
_PROVIDERS_4XX = frozenset({401, 402, 403, 407, 408, 409, 423, 424, 425, 429, 451, 498, 499})
# Gemini and xAI answer a bad key with HTTP 400, as Anthropic and LiteLLM do for spent credit. Only the
# error's text shows that the request was not at fault.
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

# Numbers are ignored in a system prompt, because one that is rebuilt for a retry may hold the time.
_CLOCK = re.compile(r"\d+")
# These fields hold the content of a request to another path. The others are the model and its settings.
_CONTENT_FIELDS = ("input", "prompt", "system", "messages", "query", "documents")


def is_providers_status(status: int) -> bool:
    return status in _PROVIDERS_4XX or not 400 <= status < 500


def mentions_the_account(error_text: str) -> bool:
    return bool(_PROVIDERS_WORDS.search(re.sub(r"[_-]", " ", error_text[:4000].lower())))


def unrecovered_model_failure(events: Sequence[Event]) -> Event | None:
    """Finds a failed call with no successful retry, preferring one whose `provider_failed` is true."""
    calls = [event for event in events if event.get("kind") == "model_call"]
    answered = [(at, call) for at, call in enumerate(calls) if _was_answered(call)]
    failures = [
        call | {"provider_failed": _is_providers(call)}
        for at, call in enumerate(calls)
        if _failed(call)
        and not any(later > at and _is_retry_of(retry, call) for later, retry in answered)
        and not (call.get("error") == CUT_OFF and _was_acted_on(call, events))
    ]
    # A very low token limit is excused as a request for a label, unless the customer got the cut-off text.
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
    """Whether the agent called a tool that the part of the answer which it had read asks for."""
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
    """Reads the error again, since an older release may have stored a provider's failure as the agent's."""
    error = call.get("error") or ""
    status = _STATUS.search(error)
    by_status = status and is_providers_status(int(status[1]))
    return bool(call.get("provider_failed") or by_status or mentions_the_account(error))


def _is_retry_of(call: Event, failed: Event) -> bool:
    if failed.get("question") is not None:
        return bool(call.get("question") == failed["question"])
    # Older events have no `question` number. All they keep of a request is its system prompt and times.
    if failed.get("api") is None:
        # This was a GET, and its successful retry left no event.
        return bool(call.get("turn") == failed.get("turn"))
    began = call.get("time_ns", 0) - int((call.get("duration_ms") or 0) * 1e6)
    alike = all(call.get(key) == failed.get(key) for key in ("turn", "api", "system"))
    return alike and began >= failed.get("time_ns", 0)


@dataclass(frozen=True, slots=True)
class RetryKey:
    """What a request and its retry share. A fallback may change the model, the settings and the API."""

    turn: int
    # The system prompt, tools and attachments. For other endpoints, the method and the path.
    setup: tuple[str, ...]
    # Tool calls and their results are left out, since an agent may retry its whole loop.
    said: tuple[str, ...]

    def repeats(self, failed: "RetryKey", *, was_refused: bool) -> bool:
        """`was_refused` means that the failed request was itself at fault, so its retry has to differ."""
        if (self.turn, self.setup) != (failed.turn, failed.setup):
            return False
        if self.said == failed.said or not (self.said and failed.said):
            return self.said == failed.said
        if was_refused:
            return self.said[-1].rstrip(".… ") in failed.said[-1]
        # The retry may have a trimmed history. Without a prompt or tools, it could be a guardrail's call.
        return any(self.setup) and self.said[-1] == failed.said[-1]


@dataclass(frozen=True, slots=True)
class FailedRequest:
    retry_key: RetryKey
    was_refused: bool
    # What the model had said when its answer was cut off.
    part: str | None

    def is_retried_by(self, later: RetryKey) -> bool:
        """Whether the later request asks again, or asks the model to go on from where it was cut off."""
        earlier, part = self.retry_key, (self.part or "").strip()
        goes_on = bool(part) and any(said.strip().endswith(part) for said in later.said[-2:])
        is_alike = (later.turn, later.setup) == (earlier.turn, earlier.setup)
        return (goes_on and is_alike) or later.repeats(earlier, was_refused=self.was_refused)


def model_retry_key(turn: int, model_request: ModelRequest) -> RetryKey:
    setup = (
        _CLOCK.sub("", model_request.system or ""),
        *sorted(model_request.offered),
        *(_digest(json.dumps(part, sort_keys=True).encode()) for part in model_request.attachments),
    )
    spoken = (
        said for said in model_request.messages if said.role in ("user", "assistant") and not said.requests
    )
    return RetryKey(turn, setup, tuple(said.content for said in spoken if said.content))


def path_retry_key(turn: int, request: AgentRequest, body: Document) -> RetryKey:
    if subjects := [body[key] for key in _CONTENT_FIELDS if key in body]:
        said = "\n".join(each if isinstance(each, str) else json.dumps(each) for each in subjects)
    else:
        # Each multipart upload has a random boundary, which must not make two requests differ.
        boundary = request.headers.get("content-type", "").partition("boundary=")[2].strip('"')
        said = _digest(request.body.replace(boundary.encode("latin-1"), b""))
    return RetryKey(turn, (request.method, request.path), (said,))


class RetryTracker:
    """Numbers a trial's requests. A retry gets the number of the call that had failed before it was sent."""

    def __init__(self) -> None:
        self._numbers = count(1)
        self._failed: dict[int, FailedRequest] = {}

    def number(self, retry_key: RetryKey) -> tuple[int, bool]:
        """Returns the request's number, and whether it is a retry."""
        repeated = [
            (failed.retry_key == retry_key, number)
            for number, failed in self._failed.items()
            if failed.is_retried_by(retry_key)
        ]
        if not repeated:
            return next(self._numbers), False
        _, number = max(repeated)
        del self._failed[number]
        return number, True

    def note_failure(self, number: int, failed: FailedRequest) -> None:
        self._failed[number] = failed


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
