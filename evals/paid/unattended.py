"""Judging for sampled jobs and backfills. The stored attempts decide whether a further call may be made."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

from django.db import transaction
from django.utils import timezone

from evals.measuring import IN_FLIGHT, Requester, reusable_result, store
from evals.models import EvaluatorVersion, PaidAttempt
from evals.paid.calling import carry_out
from evals.paid.ledger import State, admit, attempts_on, expire, may_soon_fit, overdue
from evals.paid.outgoing import Outgoing, is_current, prepare
from evals.paid.pauses import PAUSED, latest_pause
from evals.scoring.outcome import Unscored
from evals.subjects import Subject
from replayproof.common.refusals import Refusal

MOST_CALLS = 3
# With those that never left.
MOST_ATTEMPTS = 8
# Someone may end a pause early.
LOOK_AGAIN = timedelta(seconds=30)


@dataclass(frozen=True)
class Standing:
    state: Literal["scored", "reused", "unmeasurable", "failed", "refused", "delayed", "busy"]
    code: str | None = None
    message: str | None = None
    until: datetime | None = None


def judge_unattended(
    version: EvaluatorVersion,
    subject: Subject,
    requester: Requester,
    since: datetime,
    wanted: Callable[[], bool] = lambda: True,
    rescore: bool = False,
    asked_at: datetime | None = None,
) -> Standing:
    """Makes at most one call. Attempts from `since` on count as this work's own, whoever made them.

    `wanted` is asked under the project's lock, so that nothing is admitted after a cancellation.
    Work that someone asked for after a pause began, at `asked_at`, gets one call in spite of it.
    """
    try:
        # Looks first, since every worker would otherwise queue once more for the project's lock.
        if overdue().filter(project=version.project).exists():
            expire(version.project)
        if settled := _standing(version, subject, since, rescore):
            return settled
        # Before the lock, since long evidence takes a while.
        outgoing = IN_FLIGHT if subject.in_flight else prepare(version, subject)
        with transaction.atomic():
            version.project.lock()
            if settled := _standing(version, subject, since, rescore):
                return settled
            if not wanted():
                return Standing("refused", "cancelled", "The work was cancelled.")
            if paused := _pause(version, asked_at):
                return paused
            if isinstance(outgoing, Outgoing) and not is_current(version, outgoing):
                outgoing = prepare(version, subject)
            if isinstance(outgoing, Unscored):
                store(version, [subject], [outgoing], requester)
                return Standing("unmeasurable", outgoing.code, outgoing.reason)
            attempt = admit(version, subject, outgoing, requester)
    except Refusal as refusal:
        if refusal.code == "spend_accounting_unavailable":
            # The database's fault, such as a full disk, which passes and says nothing about this work.
            return Standing("delayed", refusal.code, refusal.message)
        if may_soon_fit(version.project, refusal):
            return Standing("delayed", refusal.code, refusal.message, timezone.now() + timedelta(seconds=2))
        return Standing("refused", refusal.code, refusal.message)
    if failure := carry_out(attempt, subject, outgoing):
        return _standing(version, subject, since, rescore) or Standing(
            "delayed", failure.code, until=timezone.now()
        )
    return Standing("scored")


def _pause(version: EvaluatorVersion, asked_at: datetime | None) -> Standing | None:
    if not (pause := latest_pause(version)):
        return None
    if pause.is_on and not (asked_at and asked_at > pause.began_at):
        if pause.passing:
            return Standing("delayed", PAUSED, pause.message, min(pause.until, timezone.now() + LOOK_AGAIN))
        return Standing("refused", PAUSED, pause.message)
    # One call finds out whether the fault is mended, and the other workers wait for it.
    if PaidAttempt.of(version.project).filter(evaluator=version, state__in=PaidAttempt.LIVE).exists():
        return Standing("delayed", PAUSED, pause.message, timezone.now() + timedelta(seconds=2))
    return None


def _standing(version: EvaluatorVersion, subject: Subject, since: datetime, rescore: bool) -> Standing | None:
    """None if a call may be made now."""
    if reusable_result(version, subject, rescore):
        return Standing("reused")
    attempts = list(attempts_on(version, subject).order_by("pk"))
    if any(each.state in PaidAttempt.LIVE for each in attempts):
        return Standing("busy")
    attempts = [each for each in attempts if each.expectation == subject.expectation]
    own = [each for each in attempts if each.admitted_at >= since or (each.finished_at or since) > since]
    if not own:
        return None
    last = own[-1]
    if last.state == State.ANSWERED and last.code is None:
        # The subject has grown once more, and one request pays for one answer.
        return Standing("reused")
    calls = sum(each.state != State.RELEASED for each in own)
    if last.retry_at is None or calls >= MOST_CALLS or len(own) >= MOST_ATTEMPTS:
        return Standing("failed", last.code, last.reason)
    return (
        Standing("delayed", last.code, last.reason, last.retry_at) if last.retry_at > timezone.now() else None
    )
