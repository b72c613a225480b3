"""How a replay asks a model to judge, play the customer or simulate an answer."""

import json
import re
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Protocol, Self

from evals.scoring.judge import level_in
from evals.scoring.judge_evidence import EvidenceClass
from evals.scoring.patterns import Redactor
from evals.scoring.scorer import Unscored
from portal.gateway.chat import request_body, send
from portal.gateway.config import Gateway, gateway_from
from portal.gateway.replies import (
    ModelFailure,
    ModelReply,
    ModelUsage,
    failures_in_words,
    member,
    too_many_failures,
)
from replayproof.common.refusals import Refusal
from replays.engine.spending import Spending
from replays.engine.trial_server.log import Fault, Party

Purpose = Literal["judge", "customer", "simulation"]


@dataclass(frozen=True, slots=True)
class ModelQuestion:
    purpose: Purpose
    # What the messages hold, for a content policy to allow or refuse.
    evidence: Sequence[EvidenceClass]
    # Instructions under the system's role, and recorded content under the user's.
    messages: Sequence[Mapping[str, str]]
    schema: Mapping[str, Any]
    max_completion_tokens: int = 2000
    # None for the configured one.
    model: str | None = None

    @classmethod
    def about(
        cls,
        purpose: Purpose,
        evidence: Sequence[EvidenceClass],
        instructions: str,
        content: Any,
        schema: Mapping[str, Any],
        redactor: Redactor,
    ) -> Self:
        data = json.dumps(_redacted(content, redactor), ensure_ascii=False)
        messages = [{"role": "system", "content": instructions}, {"role": "user", "content": data}]
        return cls(purpose, evidence, messages, schema)


class ModelClient(Protocol):
    # Whoever builds a question passes recorded content through this.
    redactor: Redactor

    def ask(self, question: ModelQuestion) -> str:
        """The reply's text. Raises Fault when there is none. Safe to call from several threads."""
        ...


def fields_in(reply: str) -> dict[str, Any]:
    """Empty when the reply is no JSON object."""
    try:
        fields = json.loads(re.sub(r"^```(?:json)?|```$", "", reply.strip()))
    except (ValueError, RecursionError):
        return {}
    return fields if isinstance(fields, dict) else {}


def _redacted(value: Any, redactor: Redactor) -> Any:
    """Value by value, since JSON's escapes would hide a match."""
    if isinstance(value, dict):
        return {_redacted(key, redactor): _redacted(item, redactor) for key, item in value.items()}
    if isinstance(value, list):
        return [_redacted(item, redactor) for item in value]
    text, removed = redactor.redact(str(value))
    return text if removed else value


# MERGED: The judge, the customer and simulated answers, asked from this machine through the gateway.


# Before each retry, when the provider names no wait of its own.
PAUSES_SECONDS = (0.5, 2.0)
MAX_RETRY_AFTER_SECONDS = 20.0

# Whose fault it is when a question gets no answer, by its purpose.
PARTIES: dict[str, Party] = {"judge": "judge", "customer": "customer", "simulation": "replay"}


def with_retries(call: Callable[[], ModelReply | ModelFailure]) -> ModelReply | ModelFailure:
    answer = call()
    for pause in PAUSES_SECONDS:
        if isinstance(answer, ModelReply) or not answer.retryable:
            break
        wait = pause if answer.retry_after_seconds is None else answer.retry_after_seconds
        if wait > MAX_RETRY_AFTER_SECONDS:
            return replace(answer, message=f"{answer.message} It asks for a wait of {wait:.0f} s.")
        time.sleep(wait)
        answer = call()
    return answer


def failure_in(question: ModelQuestion, answer: ModelReply | ModelFailure) -> ModelFailure | None:
    """A reply that its asker cannot use is paid for in vain too."""
    if isinstance(answer, ModelFailure):
        return answer
    asked = question.schema.get("properties", {})
    if question.purpose == "judge":
        level = level_in(answer.content, member(asked, "level", "enum") or ())
        return ModelFailure(level.code, level.reason, "yes") if isinstance(level, Unscored) else None
    if fields_in(answer.content).keys().isdisjoint(asked):
        message = "The model's reply is not the JSON that was asked for. Choose a model that follows schemas."
        return ModelFailure("judge_reply_invalid", message, "yes")
    return None


def stop_message(model: str, codes: list[str], last: ModelFailure) -> str:
    return f"{model} is no longer asked, after {failures_in_words(codes)}. {last.message}"


def local_model_client(environ: Mapping[str, str], spending: Spending) -> ModelClient | None:
    try:
        gateway = gateway_from(environ)
    except ValueError as error:
        raise Refusal("invalid_configuration", str(error)) from None
    if gateway and gateway.default_model:
        return LocalModelClient(gateway, gateway.default_model, spending)
    # OpenRouter's key alone may be there for the agent, but this address is set only for us.
    if environ.get("REPLAYPROOF_JUDGE_BASE_URL", "").strip():
        message = "REPLAYPROOF_JUDGE_BASE_URL is set, but no model is named. Set REPLAYPROOF_JUDGE_MODEL too."
        raise Refusal("model_not_named", message)
    return None


class LocalModelClient:
    def __init__(self, gateway: Gateway, model: str, spending: Spending) -> None:
        # Patterns belong to a portal's project. Secrets left the scenes when they were imported.
        self.redactor = Redactor([])
        self._gateway, self._model, self._spending = gateway, model, spending
        # By model and purpose, the codes of the latest questions that failed, newest first.
        self._failures: dict[tuple[str, str], list[str]] = {}
        self._lock = threading.Lock()

    def ask(self, question: ModelQuestion) -> str:
        model, cap = question.model or self._model, question.max_completion_tokens
        body = request_body(self._gateway, model, question.messages, question.schema, cap)
        answer = with_retries(lambda: self._call(model, body, cap))
        self._count_failures(model, question.purpose, failure_in(question, answer))
        if isinstance(answer, ModelFailure):
            raise Fault(PARTIES[question.purpose], answer.code, answer.message)
        return answer.content

    def _count_failures(self, model: str, purpose: str, failure: ModelFailure | None) -> None:
        with self._lock:
            earlier = self._failures.pop((model, purpose), [])
            if failure:
                codes = self._failures[model, purpose] = [failure.code, *earlier]
                if too_many_failures(codes):
                    self._spending.stop(Fault("harness", failure.code, stop_message(model, codes, failure)))

    def _call(self, model: str, body: bytes, cap: int) -> ModelReply | ModelFailure:
        hold = self._spending.admit(model, len(body), cap)
        usage, billable = ModelUsage(), True
        try:
            answer = send(self._gateway, body)
            usage = answer.usage
            billable = isinstance(answer, ModelReply) or not (answer.sent == "no" or answer.turned_away)
            return answer
        finally:
            self._spending.settle(hold, usage, billable=billable)
