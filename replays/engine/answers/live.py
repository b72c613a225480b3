"""One trial's live calls: each is admitted by the run's spending, forwarded, settled and logged."""

import json
from dataclasses import dataclass
from functools import partial

from portal.gateway.documents import member
from replays.engine.answers.asking import TOKEN_LIMITS, Asked, Document
from replays.engine.answers.attempts import Attempts
from replays.engine.answers.forwarding import forward
from replays.engine.answers.history import History
from replays.engine.answers.retries import Question, question_to_model, question_to_path
from replays.engine.answers.upstream import Upstream
from replays.engine.spending import Spending
from replays.engine.world.log import TrialLog
from replays.engine.world.server import Request, Response


class TrialOver(Exception):
    pass


@dataclass(frozen=True, slots=True)
class _Outgoing:
    model: str
    body: bytes
    # Upper bounds.
    input_tokens: int
    output_tokens: int
    # Whether it asks for a usage chunk that the agent does not expect.
    adds_usage: bool = False


class Live:
    def __init__(self, log: TrialLog, upstream: Upstream, spending: Spending, history: History) -> None:
        self._log, self._upstream, self._spending, self._history = log, upstream, spending, history
        self.attempts = Attempts(log)

    def ask(self, request: Request, asked: Asked) -> Response:
        question = question_to_model(self._log.turn, asked)
        return self._call(request, self._prepared(request, asked), asked, question)

    def pass_on(self, request: Request, body: Document) -> Response:
        """Any other path. Only a POST can make a model work, so only that is counted."""
        question = question_to_path(self._log.turn, request, body)
        if request.method != "POST":
            attempt = self.attempts.begin(request, None, None, question)
            ended = partial(self.attempts.end, attempt, 0.0)
            return forward(self._upstream, request, request.body, attempt.outcome, ended, hide_usage=False)
        if request.path != "embeddings":
            self._spending.require_bound(f"a request to {json.dumps(f'/v1/{request.path[:100]}')}")
        outgoing = _Outgoing(str(body.get("model") or ""), request.body, len(request.body), 0)
        return self._call(request, outgoing, None, question)

    def _prepared(self, request: Request, asked: Asked) -> _Outgoing:
        body = self._history.for_provider(asked)
        caps = [cap for key in TOKEN_LIMITS[asked.api] if (cap := _count(body.get(key)))]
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
        output_tokens = max(caps, default=0) * (_count(body.get("n")) or 1)
        # No token is shorter than a byte.
        return _Outgoing(asked.model, sent, len(sent) + (behind or 0), output_tokens, adds_usage)

    def _call(
        self, request: Request, outgoing: _Outgoing, asked: Asked | None, question: Question
    ) -> Response:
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
            cost = self._spending.settle(hold, heard.usage, billable=outcome.billable)
            if asked and heard.response:
                read, written = heard.usage.input_tokens, heard.usage.output_tokens
                tokens = (read or outgoing.input_tokens) + (written or outgoing.output_tokens)
                self._history.remember(asked, heard.response, tokens)
            self.attempts.end(attempt, cost)

        return forward(self._upstream, request, outgoing.body, outcome, ended, hide_usage=outgoing.adds_usage)


def _count(value: object) -> int | None:
    return int(value) if isinstance(value, int | float) and 0 < value < 2**53 else None
