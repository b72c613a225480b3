"""Sends an admitted attempt, with no transaction open, and stores what comes of it."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Literal, TypeVar
from uuid import UUID

from django.db import DatabaseError, InterfaceError, OperationalError, connection, transaction
from django.utils import timezone

from evals.budgets.judge_requests import (
    PreparedRequest,
    check_evidence,
    configured_gateway,
    is_request_current,
    policy_of,
    prepare_request,
)
from evals.budgets.ledger import (
    State,
    attempts_on,
    begin_sending,
    expire_attempts,
    hold_call,
    hold_for_subject,
    may_fit_after_live_calls,
    overdue_attempts,
    record_ending,
)
from evals.budgets.limits import price_of_model
from evals.budgets.pauses import PAUSED, latest_pause
from evals.models import EvaluatorVersion, ModelPrice, PaidAttempt
from evals.results.storage import IN_FLIGHT, Requester, reusable_result, store_outcomes
from evals.results.subjects import Subject
from evals.scoring.judge import Prompt
from evals.scoring.patterns import MARK
from evals.scoring.scorer import Score, Unscored
from portal.core.models import Project
from portal.gateway.chat import request_body, send
from portal.gateway.replies import ModelFailure, ModelReply, ModelUsage
from portal.runs.erasure.tombstones import refuse_erased_since
from replayproof.common.refusals import Refusal

logger = logging.getLogger(__name__)

FIRST_DELAY = timedelta(seconds=5)
LONGEST_DELAY = timedelta(minutes=15)
LONGEST_RETRY_AFTER = timedelta(days=1)
# A reply that was paid for is worth waiting out a short fault of the database.
STORING_RETRY_SECONDS = (1, 4, 10)

Stored = TypeVar("Stored")

_STATE_IF_SENT = {"no": State.RELEASED, "yes": State.FAILED, "maybe": State.LOST}


def send_and_store(attempt: PaidAttempt, subject: Subject, outgoing: PreparedRequest) -> Refusal | None:
    """None once the result is stored."""
    try:
        if refusal := begin_sending(attempt, outgoing.gateway.timeout_seconds):
            return refusal
    except (DatabaseError, InterfaceError):
        return _refuse_unrecorded(attempt, "The call could not be recorded, so nothing was sent.")
    answer = send(outgoing.gateway, outgoing.body)
    try:
        return _retry_on_database_error(lambda: _store_answer(attempt, subject, outgoing, answer))
    except (DatabaseError, InterfaceError):
        return _refuse_unrecorded(
            attempt, "The judge's answer could not be stored, and the call keeps its hold."
        )


def _refuse_unrecorded(attempt: PaidAttempt, what: str) -> Refusal:
    """The attempt stays live until it expires, as if its process had died."""
    logger.exception("Attempt %s: %s", attempt.attempt_id, what)
    return Refusal("spend_accounting_unavailable", f"{what} Tell the server's operator.", 503)


def _retry_on_database_error(keep: Callable[[], Stored]) -> Stored:
    for pause in STORING_RETRY_SECONDS:
        try:
            return keep()
        except (OperationalError, InterfaceError):
            connection.close_if_unusable_or_obsolete()
            time.sleep(pause)
    return keep()


@transaction.atomic
def _store_answer(
    attempt: PaidAttempt, subject: Subject, outgoing: PreparedRequest, answer: ModelReply | ModelFailure
) -> Refusal | None:
    """The charge and the verdict are stored together or not at all."""
    version = attempt.evaluator
    assert version
    passing = isinstance(answer, ModelFailure) and (answer.retryable or answer.sent == "maybe")
    free = isinstance(answer, ModelFailure) and answer.turned_away
    outcome: Score | Unscored
    ending: dict[str, Any] = {}
    if isinstance(answer, ModelFailure):
        state, outcome = _STATE_IF_SENT[answer.sent], Unscored(answer.code, answer.message, ())
        ending["retry_at"] = _retry_at(attempt, subject, answer)
    elif isinstance(verdict := version.judge.verdict(answer.content), Unscored):
        state, outcome = State.FAILED, verdict
    else:
        state, outcome = State.ANSWERED, Score(verdict.score, (), verdict.name)
    attempt.project.lock()
    try:
        refuse_erased_since(subject.rows)
    except Refusal as erased:
        # The call is paid for all the same.
        record_ending(
            attempt, state, answer.usage, outgoing.price, free, code=erased.code, reason=erased.message
        )
        return erased
    if isinstance(outcome, Unscored):
        ending |= {"code": outcome.code, "reason": outcome.reason}
    record_ending(attempt, state, answer.usage, outgoing.price, free, **ending)
    store_outcomes(version, [subject], [outcome], Requester(attempt.origin, attempt.requested_by), attempt)
    if isinstance(outcome, Unscored):
        return Refusal(outcome.code, f"Nothing was scored. {outcome.reason}", 503 if passing else 422)
    return None


def _retry_at(attempt: PaidAttempt, subject: Subject, failure: ModelFailure) -> datetime | None:
    if not failure.retryable:
        return None
    assert attempt.evaluator
    earlier = attempts_on(attempt.evaluator, subject).count() - 1
    asked = timedelta(seconds=min(failure.retry_after_seconds or 0, LONGEST_RETRY_AFTER.total_seconds()))
    delay: timedelta = FIRST_DELAY * 3 ** min(earlier, 10)
    return timezone.now() + max(asked, min(delay, LONGEST_DELAY))


# MERGED: Judging for sampled jobs and backfills. The stored attempts decide whether a further call may be made.


MOST_CALLS = 3
# With those that never left.
MOST_ATTEMPTS = 8
# Someone may end a pause early.
RECHECK_PAUSE_AFTER = timedelta(seconds=30)


@dataclass(frozen=True)
class JudgingOutcome:
    state: Literal["scored", "reused", "unmeasurable", "failed", "refused", "delayed", "busy"]
    code: str | None = None
    message: str | None = None
    until: datetime | None = None


def judge_in_background(
    version: EvaluatorVersion,
    subject: Subject,
    requester: Requester,
    since: datetime,
    wanted: Callable[[], bool] = lambda: True,
    rescore: bool = False,
    asked_at: datetime | None = None,
) -> JudgingOutcome:
    """Makes at most one call. Attempts from `since` on count as this work's own, whoever made them.

    `wanted` is asked under the project's lock, so that nothing is admitted after a cancellation.
    Work that someone asked for after a pause began, at `asked_at`, gets one call in spite of it.
    """
    try:
        # Looks first, since every worker would otherwise queue once more for the project's lock.
        if overdue_attempts().filter(project=version.project).exists():
            expire_attempts(version.project)
        if settled := _outcome_so_far(version, subject, since, rescore):
            return settled
        # Before the lock, since long evidence takes a while.
        outgoing = IN_FLIGHT if subject.in_flight else prepare_request(version, subject)
        with transaction.atomic():
            version.project.lock()
            if settled := _outcome_so_far(version, subject, since, rescore):
                return settled
            if not wanted():
                return JudgingOutcome("refused", "cancelled", "The work was cancelled.")
            if paused := _outcome_of_pause(version, asked_at):
                return paused
            if isinstance(outgoing, PreparedRequest) and not is_request_current(version, outgoing):
                outgoing = prepare_request(version, subject)
            if isinstance(outgoing, Unscored):
                store_outcomes(version, [subject], [outgoing], requester)
                return JudgingOutcome("unmeasurable", outgoing.code, outgoing.reason)
            attempt = hold_for_subject(version, subject, outgoing, requester)
    except Refusal as refusal:
        if refusal.code == "spend_accounting_unavailable":
            # The database's fault, such as a full disk, which passes and says nothing about this work.
            return JudgingOutcome("delayed", refusal.code, refusal.message)
        if may_fit_after_live_calls(version.project, refusal):
            return JudgingOutcome(
                "delayed", refusal.code, refusal.message, timezone.now() + timedelta(seconds=2)
            )
        return JudgingOutcome("refused", refusal.code, refusal.message)
    if failure := send_and_store(attempt, subject, outgoing):
        return _outcome_so_far(version, subject, since, rescore) or JudgingOutcome(
            "delayed", failure.code, until=timezone.now()
        )
    return JudgingOutcome("scored")


def _outcome_of_pause(version: EvaluatorVersion, asked_at: datetime | None) -> JudgingOutcome | None:
    if not (pause := latest_pause(version)):
        return None
    if pause.is_on and not (asked_at and asked_at > pause.began_at):
        if pause.passing:
            return JudgingOutcome(
                "delayed", PAUSED, pause.message, min(pause.until, timezone.now() + RECHECK_PAUSE_AFTER)
            )
        return JudgingOutcome("refused", PAUSED, pause.message)
    # One call finds out whether the fault is mended, and the other workers wait for it.
    if PaidAttempt.of(version.project).filter(evaluator=version, state__in=PaidAttempt.LIVE).exists():
        return JudgingOutcome("delayed", PAUSED, pause.message, timezone.now() + timedelta(seconds=2))
    return None


def _outcome_so_far(
    version: EvaluatorVersion, subject: Subject, since: datetime, rescore: bool
) -> JudgingOutcome | None:
    """None if a call may be made now."""
    if reusable_result(version, subject, rescore):
        return JudgingOutcome("reused")
    attempts = list(attempts_on(version, subject).order_by("pk"))
    if any(each.state in PaidAttempt.LIVE for each in attempts):
        return JudgingOutcome("busy")
    attempts = [each for each in attempts if each.expectation == subject.expectation]
    own = [each for each in attempts if each.admitted_at >= since or (each.finished_at or since) > since]
    if not own:
        return None
    last = own[-1]
    if last.state == State.ANSWERED and last.code is None:
        # The subject has grown once more, and one request pays for one answer.
        return JudgingOutcome("reused")
    calls = sum(each.state != State.RELEASED for each in own)
    if last.retry_at is None or calls >= MOST_CALLS or len(own) >= MOST_ATTEMPTS:
        return JudgingOutcome("failed", last.code, last.reason)
    return (
        JudgingOutcome("delayed", last.code, last.reason, last.retry_at)
        if last.retry_at > timezone.now()
        else None
    )


# MERGED: A replay's model calls: the same policy, budget and ledger as an evaluator's, with no result to store.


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
    failure_in: Callable[[ModelReply | ModelFailure], ModelFailure | None]


def send_replay_call(
    call: ReplayCall, wanted: Callable[[], bool]
) -> tuple[PaidAttempt, ModelReply | ModelFailure]:
    """Raises a refusal if nothing was sent. `wanted` is asked under the project's lock."""
    attempt, outgoing = _hold_replay_call(call, wanted)
    if refusal := begin_sending(attempt, outgoing.gateway.timeout_seconds):
        raise refusal
    answer = send(outgoing.gateway, outgoing.body)
    _retry_on_database_error(
        lambda: _record_replay_call(attempt, answer.usage, call.failure_in(answer), outgoing.price)
    )
    return attempt, answer


def _hold_replay_call(call: ReplayCall, wanted: Callable[[], bool]) -> tuple[PaidAttempt, PreparedRequest]:
    while True:
        with transaction.atomic():
            # Takes the project's lock.
            expire_attempts(call.project)
            if not wanted():
                raise Refusal("cancelled", "The trial had ended, so nothing was sent.", 409)
            outgoing = _prepare_replay_request(call)
            about = {"replay_id": call.replay_id, "purpose": call.purpose, "subject_ref": call.test}
            try:
                return hold_call(call.project, outgoing, call.requester, **about), outgoing
            except Refusal as refusal:
                if not may_fit_after_live_calls(call.project, refusal):
                    raise
        time.sleep(WAIT_SECONDS)


def _prepare_replay_request(call: ReplayCall) -> PreparedRequest:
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
    return PreparedRequest(gateway, body, prompt, policy.revision, price)


@transaction.atomic
def _record_replay_call(
    attempt: PaidAttempt, usage: ModelUsage, failure: ModelFailure | None, price: ModelPrice | None
) -> None:
    if failure:
        ending = {"code": failure.code, "reason": failure.message}
        record_ending(attempt, _STATE_IF_SENT[failure.sent], usage, price, failure.turned_away, **ending)
    else:
        record_ending(attempt, State.ANSWERED, usage, price)
