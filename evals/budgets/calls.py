"""Sends paid calls and stores their answers: for one request, for background work and for replays."""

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
    build_request,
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
from evals.budgets.pauses import PAUSED, Pause, latest_pause
from evals.models import EvaluatorVersion, ModelPrice, PaidAttempt
from evals.results.storage import IN_FLIGHT, Requester, reusable_result, store_outcomes
from evals.results.subjects import Subject
from evals.scoring.judge import Prompt
from evals.scoring.patterns import MARK
from evals.scoring.scorer import Score, Unscored
from portal.core.models import Project
from portal.gateway.chat import send
from portal.gateway.replies import ModelFailure, ModelReply, ModelUsage
from portal.runs.erasure.tombstones import refuse_erased_since
from replayproof.common.refusals import Refusal

logger = logging.getLogger(__name__)

# Background work makes at most this many calls for a subject.
MOST_CALLS = 3
# The same limit, but counting the attempts that were never sent too.
MOST_ATTEMPTS = 8
# Paused work looks again this often, because someone may end the pause early.
RECHECK_PAUSE_AFTER = timedelta(seconds=30)
RECHECK_BUDGET_SECONDS = 0.25
FIRST_RETRY_DELAY = timedelta(seconds=5)
LONGEST_RETRY_DELAY = timedelta(minutes=15)
LONGEST_RETRY_AFTER = timedelta(days=1)
# A reply has been paid for, so storing it is tried again through a short fault of the database.
STORING_RETRY_SECONDS = (1, 4, 10)

Stored = TypeVar("Stored")

_STATE_IF_SENT = {"no": State.RELEASED, "yes": State.FAILED, "maybe": State.LOST}


def send_and_store(attempt: PaidAttempt, subject: Subject, request: PreparedRequest) -> Refusal | None:
    """Send a held attempt, with no transaction open. Returns None if a result was stored."""
    try:
        if refusal := begin_sending(attempt, request.gateway.timeout_seconds):
            return refusal
    except (DatabaseError, InterfaceError):
        return _refuse_unrecorded(attempt, "The call could not be recorded, so nothing was sent.")
    answer = send(request.gateway, request.body)
    try:
        return _retry_on_database_error(lambda: _store_answer(attempt, subject, request, answer))
    except (DatabaseError, InterfaceError):
        return _refuse_unrecorded(
            attempt, "The judge's answer could not be stored, and the call keeps its hold."
        )


def _refuse_unrecorded(attempt: PaidAttempt, what: str) -> Refusal:
    """The attempt stays live until it expires, as if its process had died."""
    logger.exception("Attempt %s: %s", attempt.attempt_id, what)
    return Refusal("spend_accounting_unavailable", f"{what} Tell the server's operator.", 503)


def _retry_on_database_error(store: Callable[[], Stored]) -> Stored:
    for pause in STORING_RETRY_SECONDS:
        try:
            return store()
        except (OperationalError, InterfaceError):
            connection.close_if_unusable_or_obsolete()
            time.sleep(pause)
    return store()


@transaction.atomic
def _store_answer(
    attempt: PaidAttempt, subject: Subject, request: PreparedRequest, answer: ModelReply | ModelFailure
) -> Refusal | None:
    """Store the charge and the verdict together, or neither."""
    version = attempt.evaluator
    assert version
    temporary = isinstance(answer, ModelFailure) and (answer.retryable or answer.sent == "maybe")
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
        # The verdict is dropped, but the call is still charged.
        record_ending(
            attempt, state, answer.usage, request.price, free, code=erased.code, reason=erased.message
        )
        return erased
    if isinstance(outcome, Unscored):
        ending |= {"code": outcome.code, "reason": outcome.reason}
    record_ending(attempt, state, answer.usage, request.price, free, **ending)
    store_outcomes(version, [subject], [outcome], Requester(attempt.origin, attempt.requested_by), attempt)
    if isinstance(outcome, Unscored):
        return Refusal(outcome.code, f"Nothing was scored. {outcome.reason}", 503 if temporary else 422)
    return None


def _retry_at(attempt: PaidAttempt, subject: Subject, failure: ModelFailure) -> datetime | None:
    if not failure.retryable:
        return None
    assert attempt.evaluator
    earlier = attempts_on(attempt.evaluator, subject).count() - 1
    asked = timedelta(seconds=min(failure.retry_after_seconds or 0, LONGEST_RETRY_AFTER.total_seconds()))
    delay: timedelta = FIRST_RETRY_DELAY * 3 ** min(earlier, 10)
    return timezone.now() + max(asked, min(delay, LONGEST_RETRY_DELAY))


@dataclass(frozen=True)
class JudgingOutcome:
    """`busy` means that another call for the subject is under way, and `delayed` means to try again later."""

    state: Literal["scored", "reused", "unmeasurable", "failed", "refused", "delayed", "busy"]
    code: str | None = None
    message: str | None = None
    until: datetime | None = None
    # Set when a pause is the reason for a refusal.
    pause: Pause | None = None


def judge_in_background(
    version: EvaluatorVersion,
    subject: Subject,
    requester: Requester,
    since: datetime,
    wanted: Callable[[], bool] = lambda: True,
    rescore: bool = False,
    asked_at: datetime | None = None,
) -> JudgingOutcome:
    """Judge one subject for a backfill or a sampled job, with at most one call.

    The attempts from `since` on count as this work's own, whoever made them, and decide whether another call
    may be made. `wanted` is called under the project's lock, so nothing is held after a cancellation. If
    someone asked for the work (`asked_at`) after a pause began, it gets one call in spite of the pause.
    """
    try:
        # Check without the lock first, or every worker would queue for it once more on each call.
        if overdue_attempts().filter(project=version.project).exists():
            expire_attempts(version.project)
        if decided := _outcome_so_far(version, subject, since, rescore):
            return decided
        # Prepare before taking the lock, because long evidence takes a while.
        request = IN_FLIGHT if subject.in_flight else prepare_request(version, subject)
        with transaction.atomic():
            version.project.lock()
            if decided := _outcome_so_far(version, subject, since, rescore):
                return decided
            if not wanted():
                return JudgingOutcome("refused", "cancelled", "The work was cancelled.")
            if paused := _outcome_of_pause(version, asked_at):
                return paused
            if isinstance(request, PreparedRequest) and not is_request_current(version, request):
                request = prepare_request(version, subject)
            if isinstance(request, Unscored):
                store_outcomes(version, [subject], [request], requester)
                return JudgingOutcome("unmeasurable", request.code, request.reason)
            attempt = hold_for_subject(version, subject, request, requester)
    except Refusal as refusal:
        if refusal.code == "spend_accounting_unavailable":
            # A fault of the database, such as a full disk, is temporary and says nothing about this work.
            return JudgingOutcome("delayed", refusal.code, refusal.message)
        if may_fit_after_live_calls(version.project, refusal):
            return JudgingOutcome(
                "delayed", refusal.code, refusal.message, timezone.now() + timedelta(seconds=2)
            )
        return JudgingOutcome("refused", refusal.code, refusal.message)
    if failure := send_and_store(attempt, subject, request):
        return _outcome_so_far(version, subject, since, rescore) or JudgingOutcome(
            "delayed", failure.code, until=timezone.now()
        )
    return JudgingOutcome("scored")


def _outcome_of_pause(version: EvaluatorVersion, asked_at: datetime | None) -> JudgingOutcome | None:
    if not (pause := latest_pause(version)):
        return None
    if pause.is_on and not (asked_at and asked_at > pause.began_at):
        if pause.is_temporary:
            return JudgingOutcome(
                "delayed", PAUSED, pause.message, min(pause.until, timezone.now() + RECHECK_PAUSE_AFTER)
            )
        return JudgingOutcome("refused", PAUSED, pause.message, pause=pause)
    # One call finds out whether the fault is mended, and the other workers wait for it.
    if PaidAttempt.of(version.project).filter(evaluator=version, state__in=PaidAttempt.LIVE).exists():
        return JudgingOutcome("delayed", PAUSED, pause.message, timezone.now() + timedelta(seconds=2))
    return None


def _outcome_so_far(
    version: EvaluatorVersion, subject: Subject, since: datetime, rescore: bool
) -> JudgingOutcome | None:
    """The outcome that stored results and attempts already decide. None if a call may be made now."""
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
        # The subject has grown again since its answer, but one request pays for only one answer.
        return JudgingOutcome("reused")
    calls = sum(each.state != State.RELEASED for each in own)
    if last.retry_at is None or calls >= MOST_CALLS or len(own) >= MOST_ATTEMPTS:
        return JudgingOutcome("failed", last.code, last.reason)
    return (
        JudgingOutcome("delayed", last.code, last.reason, last.retry_at)
        if last.retry_at > timezone.now()
        else None
    )


@dataclass(frozen=True, kw_only=True)
class ReplayCall:
    """A model call of a replay. It meets the same policy and budget as a judge's, but stores no result."""

    project: Project
    replay_id: UUID
    scene: str
    purpose: str
    requester: Requester
    model: str
    evidence: Sequence[str]
    # The redaction patterns that have already been applied to the messages.
    redacted_with: list[str]
    messages: Sequence[Mapping[str, str]]
    schema: Mapping[str, Any]
    max_completion_tokens: int
    # Says why an answer is unusable, or None if it is usable.
    failure_in: Callable[[ModelReply | ModelFailure], ModelFailure | None]


def send_replay_call(
    call: ReplayCall, wanted: Callable[[], bool]
) -> tuple[PaidAttempt, ModelReply | ModelFailure]:
    """Raises a refusal if nothing was sent. `wanted` is called under the project's lock."""
    attempt, request = _hold_replay_call(call, wanted)
    if refusal := begin_sending(attempt, request.gateway.timeout_seconds):
        raise refusal
    answer = send(request.gateway, request.body)
    _retry_on_database_error(
        lambda: _record_replay_call(attempt, answer.usage, call.failure_in(answer), request.price)
    )
    return attempt, answer


def _hold_replay_call(call: ReplayCall, wanted: Callable[[], bool]) -> tuple[PaidAttempt, PreparedRequest]:
    while True:
        with transaction.atomic():
            # This also takes the project's lock.
            expire_attempts(call.project)
            if not wanted():
                raise Refusal("cancelled", "The trial had ended, so nothing was sent.", 409)
            request = _prepare_replay_request(call)
            about = {"replay_id": call.replay_id, "purpose": call.purpose, "subject_ref": call.scene}
            try:
                return hold_call(call.project, request, call.requester, **about), request
            except Refusal as refusal:
                if not may_fit_after_live_calls(call.project, refusal):
                    raise
        time.sleep(RECHECK_BUDGET_SECONDS)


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
    return build_request(gateway, call.model, prompt, call.max_completion_tokens, policy, price)


@transaction.atomic
def _record_replay_call(
    attempt: PaidAttempt, usage: ModelUsage, failure: ModelFailure | None, price: ModelPrice | None
) -> None:
    if failure:
        ending = {"code": failure.code, "reason": failure.message}
        record_ending(attempt, _STATE_IF_SENT[failure.sent], usage, price, failure.turned_away, **ending)
    else:
        record_ending(attempt, State.ANSWERED, usage, price)
