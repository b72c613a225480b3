"""A trial's live model calls: reserves each one's cost, forwards it, and logs how it ended."""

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
    ModelOutput,
    ModelRequest,
    ResponseHistory,
    log_model_call,
)
from replays.engine.model_proxy.upstream import Upstream, UpstreamOutcome, forward
from replays.engine.spending import CostReservation, Spending
from replays.engine.trial_server.http import AgentRequest, ServiceResponse
from replays.engine.trial_server.log import Fault, TrialLog, answered_turns

# An agent that disconnects this soon after another call's answer is reacting to it, as when a guardrail
# cancels the main call. If it disconnects later, it has timed out.
REACTION_SECONDS = 0.4
_POLL_SECONDS = 0.02
# A request for at most this many tokens wants a label, and expects the limit to end the answer.
_LABEL_TOKENS = 16
_NO_ANSWER = "The model provider had not answered when the agent stopped waiting."


class TrialOver(Exception):
    pass


@dataclass(frozen=True, slots=True)
class _UpstreamRequest:
    model: str
    body: bytes
    # These two are upper bounds.
    input_tokens: int
    output_tokens: int
    # Whether we ask the provider for a usage chunk that the agent does not expect.
    adds_usage: bool = False
    # The body with its token limit also under the older name `max_tokens`, for servers that read no other.
    with_max_tokens: bytes | None = None


class LiveForwarder:
    def __init__(
        self, log: TrialLog, upstream: Upstream, spending: Spending, history: ResponseHistory
    ) -> None:
        self._log, self._upstream, self._spending, self._history = log, upstream, spending, history
        self.live_calls = LiveCallTracker(log)

    def forward_model_request(self, request: AgentRequest, model_request: ModelRequest) -> ServiceResponse:
        retry_key = model_retry_key(self._log.turn, model_request)
        return self._call(request, self._prepared(request, model_request), model_request, retry_key)

    def forward_other(self, request: AgentRequest, body: Document) -> ServiceResponse:
        """For any other endpoint. Only a POST can make a model work, so only that is charged."""
        retry_key = path_retry_key(self._log.turn, request, body)
        if request.method != "POST":
            call = self.live_calls.begin(request, None, None, retry_key)
            ended = partial(self.live_calls.end, call, 0.0)
            send = partial(self._upstream.send, request, request.body)
            return forward(send, request, call.outcome, ended, hide_usage=False)
        if request.path != "embeddings":
            self._spending.require_bound(f"a request to {json.dumps(f'/v1/{request.path[:100]}')}")
        prepared = _UpstreamRequest(str(body.get("model") or ""), request.body, len(request.body), 0)
        return self._call(request, prepared, None, retry_key)

    def _prepared(self, request: AgentRequest, model_request: ModelRequest) -> _UpstreamRequest:
        body = self._history.for_provider(model_request)
        caps = [cap for key in TOKEN_LIMITS[model_request.api] if (cap := _positive_int(body.get(key)))]
        if not caps and (cap := self._spending.output_cap(model_request.model)):
            body[TOKEN_LIMITS[model_request.api][0]] = cap
            caps = [cap]
        # A chat stream reports its usage only when asked to.
        priced_stream = (
            model_request.api == "chat"
            and model_request.streamed
            and model_request.model in self._spending.prices
        )
        if adds_usage := priced_stream and not member(body, "stream_options", "include_usage"):
            options = body.get("stream_options")
            body["stream_options"] = {**(options if isinstance(options, dict) else {}), "include_usage": True}
        if (stored := self._history.stored_input_tokens(body)) is None:
            self._spending.require_bound("a request that refers to input which the provider stores")
        sent = request.body if body == model_request.body else json.dumps(body).encode()
        output_tokens = max(caps, default=0) * (_positive_int(body.get("n")) or 1)
        older = None
        if (
            self._spending.output_cap(model_request.model)
            and model_request.api == "chat"
            and not _positive_int(body.get("max_tokens"))
        ):
            older = json.dumps(body | {"max_tokens": caps[0]}).encode()
        # No token is shorter than a byte, so the body's length bounds its tokens.
        return _UpstreamRequest(
            model_request.model, sent, len(sent) + (stored or 0), output_tokens, adds_usage, older
        )

    def _send(self, request: AgentRequest, prepared: _UpstreamRequest) -> httpx.Response:
        """If the server rejects the `max_tokens` that we added, sends the request again without it."""
        upstream, refusing = self._upstream, self._upstream.refusing_max_tokens
        if (
            prepared.with_max_tokens
            and prepared.model not in refusing
            and may_need_max_tokens(upstream.base_url)
        ):
            got = upstream.send(request, prepared.with_max_tokens)
            if not (got.is_client_error and refuses_max_tokens(got.status_code, got.read())):
                return got
            refusing.add(prepared.model)
        return upstream.send(request, prepared.body)

    def _call(
        self,
        request: AgentRequest,
        prepared: _UpstreamRequest,
        model_request: ModelRequest | None,
        retry_key: RetryKey,
    ) -> ServiceResponse:
        with self._log.in_flight():
            reservation = self._spending.reserve(
                prepared.model, prepared.input_tokens, prepared.output_tokens
            )
            with self._log.changed:
                call = None
                if not self._log.ended:
                    call = self.live_calls.begin(request, model_request, prepared.model or None, retry_key)
        if call is None:
            self._spending.cancel(reservation)
            raise TrialOver
        outcome, response = call.outcome, call.outcome.response

        def ended() -> None:
            # This must come first, because settling lets the waiting calls start.
            self._stop_if_unbounded(prepared, reservation, response.usage)
            cost = self._spending.settle(reservation, response.usage, billable=outcome.billable)
            if model_request and response.finished:
                read, written = response.usage.input_tokens, response.usage.output_tokens
                tokens = (read or prepared.input_tokens) + (written or prepared.output_tokens)
                self._history.remember(model_request, response.finished, tokens)
            self.live_calls.end(call, cost)

        send = partial(self._send, request, prepared)
        return forward(send, request, outcome, ended, hide_usage=prepared.adds_usage)

    def _stop_if_unbounded(
        self, prepared: _UpstreamRequest, reservation: CostReservation, usage: ModelUsage
    ) -> None:
        cap, written = prepared.output_tokens, usage.output_tokens or 0
        if self._spending.max_cost is None or not reservation.price or not 0 < cap < written:
            return
        if reservation.price.of(usage.input_tokens or 0, written) > reservation.usd:
            message = (
                f"The model provider wrote {written:,} tokens in spite of a cap of {cap:,}, so --max-cost "
                "cannot bound its calls. Limit the replay with --max-model-calls instead."
            )
            self._spending.stop(Fault("harness", "cost_limit", message))


def _positive_int(value: object) -> int | None:
    return int(value) if isinstance(value, int | float) and 0 < value < 2**53 else None


@dataclass(slots=True, eq=False)
class LiveCall:
    request: AgentRequest
    model_request: ModelRequest | None
    model: str | None
    retry_key: RetryKey
    number: int
    is_retry: bool
    began: float = field(default_factory=time.monotonic)
    outcome: UpstreamOutcome = field(default_factory=UpstreamOutcome)
    over: threading.Event = field(default_factory=threading.Event)


class LiveCallTracker:
    """Follows each forwarded request from when it is sent until its `model_call` event is logged.

    A provider that hangs gives no error of its own: the agent times out, and may then apologise. So a call
    also ends when the agent disconnects from it, or when the trial ends.
    """

    def __init__(self, log: TrialLog) -> None:
        self._log = log
        self._retries = RetryTracker()
        self._open: list[LiveCall] = []
        self._answered_at = float("-inf")

    def begin(
        self,
        request: AgentRequest,
        model_request: ModelRequest | None,
        model: str | None,
        retry_key: RetryKey,
    ) -> LiveCall:
        with self._log.changing():
            # The retry of a call that timed out can arrive before that call's watcher thread has noticed.
            for earlier in list(self._open):
                self._check_disconnect(earlier)
            call = LiveCall(request, model_request, model, retry_key, *self._retries.number(retry_key))
            self._open.append(call)
            self._log.calls_in_flight += 1
        threading.Thread(target=self._watch, args=(call,), daemon=True).start()
        return call

    def end(self, call: LiveCall, cost: Decimal | float | None) -> None:
        outcome = call.outcome
        with self._log.changed:
            if outcome.error == STOPPED_READING or (not outcome.is_stream and call.request.is_disconnected()):
                self._give_up(call, cost)
            elif call in self._open:
                self._answered_at = time.monotonic()
                if not outcome.error and (flaw := self._flaw_in_answer(call)):
                    outcome.blame_provider(flaw)
                self._close(call, outcome.error, outcome.provider_failed, cost)

    def _flaw_in_answer(self, call: LiveCall) -> str | None:
        model_request, response = call.model_request, call.outcome.response
        if model_request is None:
            return None
        # A model that has reacted or posted in Slack through a tool may rightly have nothing to add.
        if response.is_empty and not self._turn_is_answered():
            return "The model's answer was empty."
        if response.has_a_broken_call:
            return "The model's tool call was cut off, or is not JSON."
        if response.stopped_by == "filter":
            return "The provider's content filter stopped the model's answer."
        limits = (model_request.body.get(key) for key in TOKEN_LIMITS[model_request.api])
        wants_a_label = any(isinstance(each, int) and 0 < each <= _LABEL_TOKENS for each in limits)
        if response.stopped_by == "limit" and not wants_a_label:
            return AT_LIMIT
        return None

    def _turn_is_answered(self) -> bool:
        # The reply from Slack is logged only when the turn ends, so until then look for a post.
        posts = (e for e in self._log.events if e["turn"] == self._log.turn and e.get("error") is None)
        posted = any((e.get("slack_method") or e.get("method") or "").startswith("chat.post") for e in posts)
        return posted or self._log.turn in answered_turns(self._log.events)

    def give_up_all(self, *, blame_provider: bool) -> None:
        with self._log.changed:
            for call in list(self._open):
                self._give_up(call, None, blame_provider=blame_provider)

    def _watch(self, call: LiveCall) -> None:
        while not call.over.wait(_POLL_SECONDS):
            with self._log.changed:
                self._check_disconnect(call)

    def _check_disconnect(self, call: LiveCall) -> None:
        # Once a stream has delivered its answer, only the usage is left, and that is worth waiting for.
        if call in self._open and not call.outcome.is_delivered and call.request.is_disconnected():
            self._give_up(call, None)

    def _give_up(self, call: LiveCall, cost: Decimal | float | None, blame_provider: bool = True) -> None:
        if call not in self._open:
            return
        outcome = call.outcome
        others = (each.outcome.received_at for each in self._open if each is not call)
        just_now = time.monotonic() - REACTION_SECONDS
        on_purpose = not blame_provider or self._log.ended or max([self._answered_at, *others]) >= just_now
        if outcome.is_stream and outcome.error not in (None, STOPPED_READING):
            self._close(call, outcome.error, outcome.provider_failed, cost)
        elif outcome.is_delivered:
            flaw = self._flaw_in_answer(call)
            self._close(call, flaw, flaw is not None, cost)
        elif on_purpose:
            self._close(call, STOPPED_READING, False, cost)
        else:
            self._close(call, CUT_OFF if outcome.received_at >= just_now else _NO_ANSWER, True, cost)

    def _close(
        self, call: LiveCall, error: str | None, provider_failed: bool, cost: Decimal | float | None
    ) -> None:
        request, outcome = call.request, call.outcome
        failed = error not in (None, STOPPED_READING)
        if failed:
            part = outcome.response.answer.content if outcome.response.stopped_by else None
            self._retries.note_failure(call.number, FailedRequest(call.retry_key, not provider_failed, part))
        # Other requests are rarely logged. Agents harmlessly ask whether a model exists, or delete twice.
        fetches_work = request.method == "GET" and not request.path.startswith("models")
        if request.method == "POST" or call.is_retry or provider_failed or (failed and fetches_work):
            unread = error is not None and not outcome.is_stream
            log_model_call(
                self._log,
                "live",
                call.model_request,
                ModelOutput(None) if unread else outcome.response.answer,
                call.began,
                api=call.model_request.api if call.model_request else request.path,
                model=call.model,
                input_tokens=outcome.response.usage.input_tokens,
                output_tokens=outcome.response.usage.output_tokens,
                cost_usd=None if cost is None else float(cost),
                error=error,
                provider_failed=provider_failed,
                question=call.number,
                at_limit=outcome.response.stopped_by == "limit",
            )
        with self._log.changing():
            self._open.remove(call)
            self._log.calls_in_flight -= 1
        call.over.set()
