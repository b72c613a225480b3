"""A trial's forwarded requests, from when each is sent until its model_call event says how it went.

A provider that hangs gives no error of its own: the agent times out, and may then apologise. So a request
also ends when the agent hangs up on it, or when the trial ends.
"""

import threading
import time
from dataclasses import dataclass, field
from decimal import Decimal

from replays.engine.answers.asking import TOKEN_LIMITS, ModelRequest
from replays.engine.answers.events import log_model_call
from replays.engine.answers.failures import AT_LIMIT, CUT_OFF, STOPPED_READING
from replays.engine.answers.forwarding import UpstreamOutcome
from replays.engine.answers.recording import ModelAnswer
from replays.engine.answers.retries import FailedRequest, RetryKey, RetryTracker
from replays.engine.world.log import TrialLog, answered_turns
from replays.engine.world.server import AgentRequest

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
            if outcome.error == STOPPED_READING or (not outcome.is_stream and attempt.request.hung_up()):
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
        if attempt in self._open and not attempt.outcome.is_delivered and attempt.request.hung_up():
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
