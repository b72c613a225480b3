"""A trial's live model calls: reserves each one's cost, forwards it, and logs how it ended."""

import json
import threading
import time
from dataclasses import dataclass, field
from decimal import Decimal
from functools import partial

import httpx

from portal.gateway.config import may_need_max_tokens
from portal.gateway.replies import ModelUsage, refuses_max_tokens
from replays.engine.model_proxy.apis.interface import Document, ModelApi, ModelOutput, ModelRequest
from replays.engine.model_proxy.call_log import log_model_call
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
from replays.engine.model_proxy.providers import Route
from replays.engine.model_proxy.upstream import Destination, Upstream, UpstreamOutcome, forward
from replays.engine.spending import CACHE_WRITE_FACTOR, CostReservation, Spending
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
    def __init__(self, log: TrialLog, upstream: Upstream, spending: Spending) -> None:
        self._log, self._upstream, self._spending = log, upstream, spending
        self.live_calls = LiveCallTracker(log)

    def forward_model_request(
        self, route: Route, request: AgentRequest, model_request: ModelRequest
    ) -> ServiceResponse:
        to, retry_key = self._upstream.locate(route, request), model_retry_key(self._log.turn, model_request)
        outcome = UpstreamOutcome(model_request.api, model_request.api.new_response(), needs_answer=True)
        call = LiveCall(request, model_request, model_request.model or None, retry_key, outcome)
        return self._charged(to, call, self._prepared(request, model_request))

    def forward_other(
        self, route: Route, request: AgentRequest, body: Document, api: ModelApi, *, is_free: bool
    ) -> ServiceResponse:
        """For any other endpoint of the provider whose main API is `api`."""
        to, retry_key = self._upstream.locate(route, request), path_retry_key(self._log.turn, request, body)
        # Other endpoints have response formats of their own, which are not checked for an answer.
        needs_answer = not is_free and request.path.endswith("completions")
        outcome = UpstreamOutcome(api, api.new_response(), needs_answer)
        model = "" if is_free else str(body.get("model") or "")
        call = LiveCall(request, None, model or None, retry_key, outcome, is_free)
        if is_free:
            self.live_calls.begin(call)
            send = partial(self._upstream.send, to, request, request.body)
            return forward(send, to, outcome, partial(self.live_calls.end, call, 0.0), hide_usage=False)
        if not request.path.endswith("embeddings"):
            self._spending.require_bound(f"a request to {json.dumps(f'/{request.path[:100]}')}")
        return self._charged(to, call, _UpstreamRequest(model, request.body, len(request.body), 0))

    def _prepared(self, request: AgentRequest, model_request: ModelRequest) -> _UpstreamRequest:
        model = model_request.model
        price = self._spending.prices.get(model)
        live = model_request.api.live_body(
            model_request, self._spending.output_cap(model), is_priced=price is not None
        )
        if live.added_input_tokens is None:
            self._spending.require_bound("a request that refers to input which the provider stores")
        sent = request.body if live.body == model_request.body else json.dumps(live.body).encode()
        older = json.dumps(live.with_max_tokens).encode() if live.with_max_tokens else None
        # No token is shorter than a byte, so the body's length bounds its tokens.
        input_tokens = len(sent) + (live.added_input_tokens or 0)
        if live.writes_cache and price and price.cache_write_per_million is None:
            input_tokens *= CACHE_WRITE_FACTOR
        return _UpstreamRequest(model, sent, input_tokens, live.output_tokens, live.adds_usage, older)

    def _send(self, to: Destination, request: AgentRequest, prepared: _UpstreamRequest) -> httpx.Response:
        """If the server rejects the `max_tokens` that we added, sends the request again without it."""
        upstream, refusing = self._upstream, self._upstream.refusing_max_tokens
        if prepared.with_max_tokens and prepared.model not in refusing and may_need_max_tokens(to.url):
            got = upstream.send(to, request, prepared.with_max_tokens)
            if not (got.is_client_error and refuses_max_tokens(got.status_code, got.read())):
                return got
            refusing.add(prepared.model)
        return upstream.send(to, request, prepared.body)

    def _charged(self, to: Destination, call: "LiveCall", prepared: _UpstreamRequest) -> ServiceResponse:
        with self._log.in_flight():
            reservation = self._spending.reserve(
                prepared.model, prepared.input_tokens, prepared.output_tokens
            )
            with self._log.changed:
                if not (is_over := bool(self._log.ended)):
                    self.live_calls.begin(call)
        if is_over:
            self._spending.cancel(reservation)
            raise TrialOver
        outcome, response = call.outcome, call.outcome.response

        def ended() -> None:
            # This must come first, because settling lets the waiting calls start.
            self._stop_if_unbounded(prepared, reservation, response.usage)
            cost = self._spending.settle(reservation, response.usage, billable=outcome.billable)
            if call.model_request:
                read, written = response.usage.input_tokens, response.usage.output_tokens
                tokens = (read or prepared.input_tokens) + (written or prepared.output_tokens)
                outcome.api.remember(call.model_request, response, tokens)
            self.live_calls.end(call, cost)

        send = partial(self._send, to, call.request, prepared)
        return forward(send, to, outcome, ended, hide_usage=prepared.adds_usage)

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


@dataclass(slots=True, eq=False)
class LiveCall:
    request: AgentRequest
    model_request: ModelRequest | None
    model: str | None
    retry_key: RetryKey
    outcome: UpstreamOutcome
    is_free: bool = False
    # These three are set when it is sent.
    number: int = 0
    is_retry: bool = False
    began: float = 0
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
        # By turn, whether the agent's last words came when it had tired of waiting for a model.
        self._went_on: dict[int, bool] = {}
        log.reply_listeners.append(self._note_reply)

    def _note_reply(self, is_last: bool) -> None:
        """An agent can stop waiting without disconnecting, as when it leaves the call to a thread."""
        just_now = time.monotonic() - REACTION_SECONDS
        awaited = [each.outcome for each in self._open if not (each.is_free or each.outcome.is_delivered)]
        # A Slack app may post a stream as it comes.
        relays = not is_last and any(each.received_at >= just_now for each in awaited)
        self._went_on[self._log.turn] = bool(awaited) and not relays and self._log.last_activity < just_now

    def conclude(self) -> Fault | None:
        if (turn := next((turn for turn, went_on in self._went_on.items() if went_on), None)) is None:
            return None
        advice = "Check the provider or the agent's timeout, and replay the scene again."
        return Fault(
            "harness",
            "provider_failed",
            f"The agent replied in turn {turn} without its model. {_NO_ANSWER} {advice}",
        )

    def begin(self, call: LiveCall) -> None:
        with self._log.changing():
            # The retry of a call that timed out can arrive before that call's watcher thread has noticed.
            for earlier in list(self._open):
                self._check_disconnect(earlier)
            call.number, call.is_retry = self._retries.number(call.retry_key)
            call.began = time.monotonic()
            self._open.append(call)
            self._log.calls_in_flight += 1
        threading.Thread(target=self._watch, args=(call,), daemon=True).start()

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
        if response.stopped_by == "filter":
            return "The provider's content filter stopped the model's answer."
        if response.has_a_broken_call:
            return "The model's tool call was cut off, or is not JSON."
        wants_a_label = 0 < (model_request.token_limit or 0) <= _LABEL_TOKENS
        if response.stopped_by == "limit" and not wants_a_label:
            return AT_LIMIT
        # A model that has reacted or posted in Slack through a tool may rightly have nothing to add.
        if response.is_empty and not self._turn_is_answered():
            return "The model's answer was empty."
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
        fetches_work = request.method == "GET" and "models" not in request.path.split("/")
        if not call.is_free or call.is_retry or provider_failed or (failed and fetches_work):
            unread = error is not None and not outcome.is_stream
            log_model_call(
                self._log,
                "live",
                call.model_request,
                ModelOutput(None) if unread else outcome.response.answer,
                call.began,
                api=call.model_request.api.name if call.model_request else request.path,
                model=call.model,
                input_tokens=outcome.response.usage.input_tokens,
                output_tokens=outcome.response.usage.output_tokens,
                cached_tokens=outcome.response.usage.cached_tokens,
                cache_write_tokens=outcome.response.usage.cache_write_tokens,
                thinking_tokens=outcome.response.usage.thinking_tokens,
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
