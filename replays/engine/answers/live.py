"""One trial's live calls: each is admitted by the run's spending, forwarded, settled and logged."""

import json
from dataclasses import dataclass
from functools import partial

import httpx

from portal.gateway.answers import refuses_max_tokens
from portal.gateway.config import may_need_max_tokens
from portal.gateway.documents import member
from portal.gateway.replies import Usage
from replays.engine.answers.asking import TOKEN_LIMITS, Document, ModelRequest
from replays.engine.answers.attempts import LiveCallTracker
from replays.engine.answers.forwarding import forward
from replays.engine.answers.history import ResponseHistory
from replays.engine.answers.retries import RetryKey, model_retry_key, path_retry_key
from replays.engine.answers.upstream import Upstream
from replays.engine.spending import CostReservation, Spending
from replays.engine.world.log import Fault, TrialLog
from replays.engine.world.server import AgentRequest, ServiceResponse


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

    def _stop_if_unbounded(self, outgoing: _PreparedRequest, hold: CostReservation, usage: Usage) -> None:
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
