"""A replay's model calls: the same policy, budget and ledger as an evaluator's, with no result to store."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from django.db import transaction

from evals.measuring import Requester
from evals.models import ModelPrice, PaidAttempt
from evals.paid.calling import STATES, patiently
from evals.paid.ledger import State, begin_sending, expire, hold, may_soon_fit, settle
from evals.paid.outgoing import Outgoing, check_evidence, configured_gateway, policy_of
from evals.paid.spending import price_of_model
from evals.scoring.judge.judge import Prompt
from evals.scoring.judge.redaction import MARK
from portal.core.models import Project
from portal.gateway.chat import request_body, send
from portal.gateway.replies import Failure, Reply, Usage
from replayproof.common.refusals import Refusal

WAIT_SECONDS = 0.25


@dataclass(frozen=True, kw_only=True)
class ReplayCall:
    project: Project
    replay_id: UUID
    test: str
    purpose: str
    requester: Requester
    model: str
    evidence: Sequence[str]
    # The patterns that the messages have already been through.
    redacted_with: list[str]
    messages: Sequence[Mapping[str, str]]
    schema: Mapping[str, Any]
    max_completion_tokens: int
    # Why an answer is of no use, if it is not.
    failure_in: Callable[[Reply | Failure], Failure | None]


def call_once(call: ReplayCall, wanted: Callable[[], bool]) -> tuple[PaidAttempt, Reply | Failure]:
    """Raises a refusal if nothing was sent. `wanted` is asked under the project's lock."""
    attempt, outgoing = _admit_patiently(call, wanted)
    if refusal := begin_sending(attempt, outgoing.gateway.timeout_seconds):
        raise refusal
    answer = send(outgoing.gateway, outgoing.body)
    patiently(lambda: _keep(attempt, answer.usage, call.failure_in(answer), outgoing.price))
    return attempt, answer


def _admit_patiently(call: ReplayCall, wanted: Callable[[], bool]) -> tuple[PaidAttempt, Outgoing]:
    while True:
        with transaction.atomic():
            # Takes the project's lock.
            expire(call.project)
            if not wanted():
                raise Refusal("cancelled", "The trial had ended, so nothing was sent.", 409)
            outgoing = _prepare(call)
            about = {"replay_id": call.replay_id, "purpose": call.purpose, "subject_ref": call.test}
            try:
                return hold(call.project, outgoing, call.requester, **about), outgoing
            except Refusal as refusal:
                if not may_soon_fit(call.project, refusal):
                    raise
        time.sleep(WAIT_SECONDS)


def _prepare(call: ReplayCall) -> Outgoing:
    policy = policy_of(call.project)
    check_evidence(call.evidence, policy)
    if not set(policy.redact) <= set(call.redacted_with):
        message = "The content policy got a new pattern during the trial, so nothing was sent. Replay again."
        raise Refusal("content_policy_changed", message, 409)
    gateway, price = configured_gateway(), price_of_model(call.project, call.model)
    messages = [dict(message) for message in call.messages]
    prompt = Prompt(messages, dict(call.schema), 0, sum(each["content"].count(MARK) for each in messages))
    if price and prompt.size > price.max_input_tokens:
        message = (
            f"The prompt is {prompt.size:,} bytes, and the limit is {price.max_input_tokens:,}, so nothing "
            "was sent. Raise the model's bound on input tokens."
        )
        raise Refusal("evidence_too_long", message, 422)
    cap = min(call.max_completion_tokens, price.max_output_tokens) if price else call.max_completion_tokens
    body = request_body(gateway, call.model, prompt.messages, prompt.schema, cap)
    return Outgoing(gateway, body, prompt, policy.revision, price)


@transaction.atomic
def _keep(attempt: PaidAttempt, usage: Usage, failure: Failure | None, price: ModelPrice | None) -> None:
    if failure:
        ending = {"code": failure.code, "reason": failure.message}
        settle(attempt, STATES[failure.sent], usage, price, failure.turned_away, **ending)
    else:
        settle(attempt, State.ANSWERED, usage, price)
