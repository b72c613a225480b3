"""How a replay itself asks a model: to judge a check, to play the customer or to simulate a tool.

`LocalModelClient` calls the gateway from this machine. A portal's workers have a `ModelClient` of their own.
"""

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
from replays.engine.trial_server.http import json_object
from replays.engine.trial_server.log import Fault, Party

Purpose = Literal["judge", "customer", "simulation"]

# The wait before each retry, when the provider names none of its own.
PAUSES_SECONDS = (0.5, 2.0)
MAX_RETRY_AFTER_SECONDS = 20.0

# Whose fault it is when a question gets no answer, by its purpose.
PARTIES: dict[str, Party] = {"judge": "judge", "customer": "customer", "simulation": "replay"}


@dataclass(frozen=True, slots=True)
class ModelQuestion:
    purpose: Purpose
    # The kinds of content in the messages, which a project's content policy may refuse.
    evidence: Sequence[EvidenceClass]
    messages: Sequence[Mapping[str, str]]
    schema: Mapping[str, Any]
    max_completion_tokens: int = 2000
    # None means the configured default model.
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
    # The caller must pass recorded content through this before putting it in a question.
    redactor: Redactor

    def ask(self, question: ModelQuestion) -> str:
        """Returns the reply's text, or raises Fault. Several threads may call it at once."""
        ...


def fields_in(reply: str) -> dict[str, Any]:
    return json_object(re.sub(r"^```(?:json)?|```$", "", reply.strip()))


def _redacted(value: Any, redactor: Redactor) -> Any:
    """Redacts each value separately, since JSON's escapes would hide a match in the serialised text."""
    if isinstance(value, dict):
        return {_redacted(key, redactor): _redacted(item, redactor) for key, item in value.items()}
    if isinstance(value, list):
        return [_redacted(item, redactor) for item in value]
    text, removed = redactor.redact(str(value))
    return text if removed else value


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
    """Also counts a reply that cannot be used as a failure, since it was paid for in vain."""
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
    # OpenRouter's key may be set only for the agent, but this variable has no other use than ours.
    if environ.get("REPLAYPROOF_JUDGE_BASE_URL", "").strip():
        message = "REPLAYPROOF_JUDGE_BASE_URL is set, but no model is named. Set REPLAYPROOF_JUDGE_MODEL too."
        raise Refusal("model_not_named", message)
    return None


class LocalModelClient:
    def __init__(self, gateway: Gateway, model: str, spending: Spending) -> None:
        # Redaction patterns belong to a portal's project. Secrets were removed from the scenes at import.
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
        reservation = self._spending.reserve(model, len(body), cap)
        usage, billable = ModelUsage(), True
        try:
            answer = send(self._gateway, body)
            usage = answer.usage
            billable = isinstance(answer, ModelReply) or not (answer.sent == "no" or answer.turned_away)
            return answer
        finally:
            self._spending.settle(reservation, usage, billable=billable)
