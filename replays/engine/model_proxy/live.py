"""A trial's forwarded requests, from when each is sent until its model_call event says how it went.

A provider that hangs gives no error of its own: the agent times out, and may then apologise. So a request
also ends when the agent hangs up on it, or when the trial ends.
"""

import json
import threading
import time
from dataclasses import dataclass, field
from decimal import Decimal
from functools import partial

import httpx

from portal.gateway.config import may_need_max_tokens
from portal.gateway.replies import ModelUsage, member, refuses_max_tokens
from replays.engine.model_proxy.failures import (
    AT_LIMIT,
    CUT_OFF,
    STOPPED_READING,
    FailedRequest,
    RetryKey,
    RetryTracker,
    model_retry_key,
    path_retry_key,
)
from replays.engine.model_proxy.openai_api import (
    TOKEN_LIMITS,
    Document,
    ModelAnswer,
    ModelRequest,
    ResponseHistory,
    log_model_call,
)
from replays.engine.model_proxy.upstream import Upstream, UpstreamOutcome, forward
from replays.engine.spending import CostReservation, Spending
from replays.engine.trial_server.http import AgentRequest, ServiceResponse
from replays.engine.trial_server.log import Fault, TrialLog, answered_turns

# An agent that hangs up this soon after another call said something is acting on it, as when a guardrail
# cancels the main call. After a longer silence it has timed out.
REACTION_SECONDS = 0.4
_POLL_SECONDS = 0.02
# A request for so few tokens wants a label, and means the limit to end the answer.
_LABEL_TOKENS = 16
_NO_ANSWER = "The model provider had not answered when the agent stopped waiting."


@dataclass(slots=True, eq=False)
class LiveCall:
    request: AgentRequest
    asked: ModelRequest | None
    model: str | None
    question: RetryKey
    number: int
    is_retry: bool
    began: float = field(default_factory=time.monotonic)
    outcome: UpstreamOutcome = field(default_factory=UpstreamOutcome)
    over: threading.Event = field(default_factory=threading.Event)


class LiveCallTracker:
    def __init__(self, log: TrialLog) -> None:
        self._log = log
        self._retries = RetryTracker()
        self._open: list[LiveCall] = []
        self._answered_at = float("-inf")

    def begin(
        self, request: AgentRequest, asked: ModelRequest | None, model: str | None, question: RetryKey
    ) -> LiveCall:
        with self._log.changing():
            # The retry of a call that timed out can arrive before its watcher has looked.
            for earlier in list(self._open):
                self._notice_hang_up(earlier)
            attempt = LiveCall(request, asked, model, question, *self._retries.number(question))
            self._open.append(attempt)
            self._log.calls_in_flight += 1
        threading.Thread(target=self._watch, args=(attempt,), daemon=True).start()
        return attempt

    def end(self, attempt: LiveCall, cost: Decimal | float | None) -> None:
        """The provider has said all that it will."""
        outcome = attempt.outcome
        with self._log.changed:
            if outcome.error == STOPPED_READING or (
                not outcome.is_stream and attempt.request.is_disconnected()
            ):
                self._give_up(attempt, cost)
            elif attempt in self._open:
                self._answered_at = time.monotonic()
                if not outcome.error and (flaw := self._flaw_in_answer(attempt)):
                    outcome.blame_provider(flaw)
                self._close(attempt, outcome.error, outcome.provider_failed, cost)

    def _flaw_in_answer(self, attempt: LiveCall) -> str | None:
        asked, heard = attempt.asked, attempt.outcome.heard
        if asked is None:
            return None
        # A model that has reacted or posted through a tool may rightly have nothing to add.
        if heard.is_empty and not self._turn_is_answered():
            return "The model's answer was empty."
        if heard.has_a_broken_call:
            return "The model's tool call was cut off, or is not JSON."
        if heard.stopped_by == "filter":
            return "The provider's content filter stopped the model's answer."
        limits = (asked.body.get(key) for key in TOKEN_LIMITS[asked.api])
        wants_a_label = any(isinstance(each, int) and 0 < each <= _LABEL_TOKENS for each in limits)
        if heard.stopped_by == "limit" and not wants_a_label:
            return AT_LIMIT
        return None

    def _turn_is_answered(self) -> bool:
        # Slack's twin gives the turn's message only at its end, so until then a post stands for it.
        posts = (e for e in self._log.events if e["turn"] == self._log.turn and e.get("error") is None)
        posted = any((e.get("slack_method") or e.get("method") or "").startswith("chat.post") for e in posts)
        return posted or self._log.turn in answered_turns(self._log.events)

    def give_up_all(self, *, blame_provider: bool) -> None:
        with self._log.changed:
            for attempt in list(self._open):
                self._give_up(attempt, None, blame_provider=blame_provider)

    def _watch(self, attempt: LiveCall) -> None:
        while not attempt.over.wait(_POLL_SECONDS):
            with self._log.changed:
                self._notice_hang_up(attempt)

    def _notice_hang_up(self, attempt: LiveCall) -> None:
        # What is left of a whole stream is its usage, which is worth the wait.
        if attempt in self._open and not attempt.outcome.is_delivered and attempt.request.is_disconnected():
            self._give_up(attempt, None)

    def _give_up(self, attempt: LiveCall, cost: Decimal | float | None, blame_provider: bool = True) -> None:
        if attempt not in self._open:
            return
        outcome = attempt.outcome
        others = (each.outcome.heard_at for each in self._open if each is not attempt)
        just_now = time.monotonic() - REACTION_SECONDS
        on_purpose = not blame_provider or self._log.ended or max([self._answered_at, *others]) >= just_now
        if outcome.is_stream and outcome.error not in (None, STOPPED_READING):
            self._close(attempt, outcome.error, outcome.provider_failed, cost)
        elif outcome.is_delivered:
            flaw = self._flaw_in_answer(attempt)
            self._close(attempt, flaw, flaw is not None, cost)
        elif on_purpose:
            self._close(attempt, STOPPED_READING, False, cost)
        else:
            self._close(attempt, CUT_OFF if outcome.heard_at >= just_now else _NO_ANSWER, True, cost)

    def _close(
        self, attempt: LiveCall, error: str | None, provider_failed: bool, cost: Decimal | float | None
    ) -> None:
        request, outcome = attempt.request, attempt.outcome
        failed = error not in (None, STOPPED_READING)
        if failed:
            part = outcome.heard.answer.content if outcome.heard.stopped_by else None
            self._retries.note_failure(
                attempt.number, FailedRequest(attempt.question, not provider_failed, part)
            )
        # Only a POST makes a model work. Agents ask whether a model exists, or delete what is already gone.
        fetches_work = request.method == "GET" and not request.path.startswith("models")
        if request.method == "POST" or attempt.is_retry or provider_failed or (failed and fetches_work):
            unread = error is not None and not outcome.is_stream
            log_model_call(
                self._log,
                "live",
                attempt.asked,
                ModelAnswer(None) if unread else outcome.heard.answer,
                attempt.began,
                api=attempt.asked.api if attempt.asked else request.path,
                model=attempt.model,
                input_tokens=outcome.heard.usage.input_tokens,
                output_tokens=outcome.heard.usage.output_tokens,
                cost_usd=None if cost is None else float(cost),
                error=error,
                provider_failed=provider_failed,
                question=attempt.number,
                at_limit=outcome.heard.stopped_by == "limit",
            )
        with self._log.changing():
            self._open.remove(attempt)
            self._log.calls_in_flight -= 1
        attempt.over.set()


# MERGED: One trial's live calls: each is admitted by the run's spending, forwarded, settled and logged.


class TrialOver(Exception):
    pass


@dataclass(frozen=True, slots=True)
class _PreparedRequest:
    model: str
    body: bytes
    # Upper bounds.
    input_tokens: int
    output_tokens: int
    # Whether it asks for a usage chunk that the agent does not expect.
    adds_usage: bool = False
    # The body with its cap under the older name too, for a server that reads no other.
    with_max_tokens: bytes | None = None


class LiveForwarder:
    def __init__(
        self, log: TrialLog, upstream: Upstream, spending: Spending, history: ResponseHistory
    ) -> None:
        self._log, self._upstream, self._spending, self._history = log, upstream, spending, history
        self.attempts = LiveCallTracker(log)

    def ask(self, request: AgentRequest, asked: ModelRequest) -> ServiceResponse:
        question = model_retry_key(self._log.turn, asked)
        return self._call(request, self._prepared(request, asked), asked, question)

    def pass_on(self, request: AgentRequest, body: Document) -> ServiceResponse:
        """Any other path. Only a POST can make a model work, so only that is counted."""
        question = path_retry_key(self._log.turn, request, body)
        if request.method != "POST":
            attempt = self.attempts.begin(request, None, None, question)
            ended = partial(self.attempts.end, attempt, 0.0)
            send = partial(self._upstream.send, request, request.body)
            return forward(send, request, attempt.outcome, ended, hide_usage=False)
        if request.path != "embeddings":
            self._spending.require_bound(f"a request to {json.dumps(f'/v1/{request.path[:100]}')}")
        outgoing = _PreparedRequest(str(body.get("model") or ""), request.body, len(request.body), 0)
        return self._call(request, outgoing, None, question)

    def _prepared(self, request: AgentRequest, asked: ModelRequest) -> _PreparedRequest:
        body = self._history.for_provider(asked)
        caps = [cap for key in TOKEN_LIMITS[asked.api] if (cap := _positive_int(body.get(key)))]
        if not caps and (cap := self._spending.output_cap(asked.model)):
            body[TOKEN_LIMITS[asked.api][0]] = cap
            caps = [cap]
        # A chat stream says what it used only when asked to.
        priced_stream = asked.api == "chat" and asked.streamed and asked.model in self._spending.prices
        if adds_usage := priced_stream and not member(body, "stream_options", "include_usage"):
            options = body.get("stream_options")
            body["stream_options"] = {**(options if isinstance(options, dict) else {}), "include_usage": True}
        if (behind := self._history.tokens_behind(body)) is None:
            self._spending.require_bound("a request that refers to input which the provider stores")
        sent = request.body if body == asked.body else json.dumps(body).encode()
        output_tokens = max(caps, default=0) * (_positive_int(body.get("n")) or 1)
        older = None
        if (
            self._spending.output_cap(asked.model)
            and asked.api == "chat"
            and not _positive_int(body.get("max_tokens"))
        ):
            older = json.dumps(body | {"max_tokens": caps[0]}).encode()
        # No token is shorter than a byte.
        return _PreparedRequest(
            asked.model, sent, len(sent) + (behind or 0), output_tokens, adds_usage, older
        )

    def _send(self, request: AgentRequest, outgoing: _PreparedRequest) -> httpx.Response:
        """A server that turns the request away for our max_tokens gets it again without."""
        upstream, refusing = self._upstream, self._upstream.refusing_max_tokens
        if (
            outgoing.with_max_tokens
            and outgoing.model not in refusing
            and may_need_max_tokens(upstream.base_url)
        ):
            got = upstream.send(request, outgoing.with_max_tokens)
            if not (got.is_client_error and refuses_max_tokens(got.status_code, got.read())):
                return got
            refusing.add(outgoing.model)
        return upstream.send(request, outgoing.body)

    def _call(
        self,
        request: AgentRequest,
        outgoing: _PreparedRequest,
        asked: ModelRequest | None,
        question: RetryKey,
    ) -> ServiceResponse:
        with self._log.in_flight():
            hold = self._spending.admit(outgoing.model, outgoing.input_tokens, outgoing.output_tokens)
            with self._log.changed:
                attempt = (
                    None
                    if self._log.ended
                    else self.attempts.begin(request, asked, outgoing.model or None, question)
                )
        if attempt is None:
            self._spending.cancel(hold)
            raise TrialOver
        outcome, heard = attempt.outcome, attempt.outcome.heard

        def ended() -> None:
            # Before settling, which admits the calls that wait.
            self._stop_if_unbounded(outgoing, hold, heard.usage)
            cost = self._spending.settle(hold, heard.usage, billable=outcome.billable)
            if asked and heard.response:
                read, written = heard.usage.input_tokens, heard.usage.output_tokens
                tokens = (read or outgoing.input_tokens) + (written or outgoing.output_tokens)
                self._history.remember(asked, heard.response, tokens)
            self.attempts.end(attempt, cost)

        send = partial(self._send, request, outgoing)
        return forward(send, request, outcome, ended, hide_usage=outgoing.adds_usage)

    def _stop_if_unbounded(
        self, outgoing: _PreparedRequest, hold: CostReservation, usage: ModelUsage
    ) -> None:
        cap, written = outgoing.output_tokens, usage.output_tokens or 0
        if self._spending.max_cost is None or not hold.price or not 0 < cap < written:
            return
        if hold.price.of(usage.input_tokens or 0, written) > hold.usd:
            message = (
                f"The model provider wrote {written:,} tokens in spite of a cap of {cap:,}, so --max-cost "
                "cannot bound its calls. Limit the run with --max-model-calls instead."
            )
            self._spending.stop(Fault("harness", "cost_limit", message))


def _positive_int(value: object) -> int | None:
    return int(value) if isinstance(value, int | float) and 0 < value < 2**53 else None
