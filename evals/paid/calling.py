"""Sends an admitted attempt, with no transaction open, and stores what comes of it."""

import logging
import time
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any, TypeVar

from django.db import DatabaseError, InterfaceError, OperationalError, connection, transaction
from django.utils import timezone

from evals.measuring import Requester, store
from evals.models import PaidAttempt
from evals.paid.ledger import State, attempts_on, begin_sending, settle
from evals.paid.outgoing import Outgoing
from evals.scoring.outcome import Score, Unscored
from evals.subjects import Subject
from portal.gateway.chat import send
from portal.gateway.replies import Failure, Reply
from portal.runs.erasure.tombstones import refuse_erased_since
from replayproof.common.refusals import Refusal

logger = logging.getLogger(__name__)

FIRST_DELAY = timedelta(seconds=5)
LONGEST_DELAY = timedelta(minutes=15)
LONGEST_RETRY_AFTER = timedelta(days=1)
# A reply that was paid for is worth waiting out a short fault of the database.
STORING_PAUSES = (1, 4, 10)

Kept = TypeVar("Kept")

STATES = {"no": State.RELEASED, "yes": State.FAILED, "maybe": State.LOST}


def carry_out(attempt: PaidAttempt, subject: Subject, outgoing: Outgoing) -> Refusal | None:
    """None once the result is stored."""
    try:
        if refusal := begin_sending(attempt, outgoing.gateway.timeout_seconds):
            return refusal
    except (DatabaseError, InterfaceError):
        return _unrecorded(attempt, "The call could not be recorded, so nothing was sent.")
    answer = send(outgoing.gateway, outgoing.body)
    try:
        return patiently(lambda: _keep(attempt, subject, outgoing, answer))
    except (DatabaseError, InterfaceError):
        return _unrecorded(attempt, "The judge's answer could not be stored, and the call keeps its hold.")


def _unrecorded(attempt: PaidAttempt, what: str) -> Refusal:
    """The attempt stays live until it expires, as if its process had died."""
    logger.exception("Attempt %s: %s", attempt.attempt_id, what)
    return Refusal("spend_accounting_unavailable", f"{what} Tell the server's operator.", 503)


def patiently(keep: Callable[[], Kept]) -> Kept:
    for pause in STORING_PAUSES:
        try:
            return keep()
        except (OperationalError, InterfaceError):
            connection.close_if_unusable_or_obsolete()
            time.sleep(pause)
    return keep()


@transaction.atomic
def _keep(
    attempt: PaidAttempt, subject: Subject, outgoing: Outgoing, answer: Reply | Failure
) -> Refusal | None:
    """The charge and the verdict are stored together or not at all."""
    version = attempt.evaluator
    assert version
    passing = isinstance(answer, Failure) and (answer.retryable or answer.sent == "maybe")
    free = isinstance(answer, Failure) and answer.turned_away
    outcome: Score | Unscored
    ending: dict[str, Any] = {}
    if isinstance(answer, Failure):
        state, outcome = STATES[answer.sent], Unscored(answer.code, answer.message, ())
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
        settle(attempt, state, answer.usage, outgoing.price, free, code=erased.code, reason=erased.message)
        return erased
    if isinstance(outcome, Unscored):
        ending |= {"code": outcome.code, "reason": outcome.reason}
    settle(attempt, state, answer.usage, outgoing.price, free, **ending)
    store(version, [subject], [outcome], Requester(attempt.origin, attempt.requested_by), attempt)
    if isinstance(outcome, Unscored):
        return Refusal(outcome.code, f"Nothing was scored. {outcome.reason}", 503 if passing else 422)
    return None


def _retry_at(attempt: PaidAttempt, subject: Subject, failure: Failure) -> datetime | None:
    if not failure.retryable:
        return None
    assert attempt.evaluator
    earlier = attempts_on(attempt.evaluator, subject).count() - 1
    asked = timedelta(seconds=min(failure.retry_after_seconds or 0, LONGEST_RETRY_AFTER.total_seconds()))
    delay: timedelta = FIRST_DELAY * 3 ** min(earlier, 10)
    return timezone.now() + max(asked, min(delay, LONGEST_DELAY))
