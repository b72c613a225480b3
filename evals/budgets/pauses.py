"""Pauses background calls to a judge that keeps failing. A pause is not stored, so any success ends it."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import takewhile

from django.db.models import Q, QuerySet
from django.utils import timezone

from evals.models import EvaluatorVersion, PaidAttempt
from portal.gateway.replies import ACCOUNT_FAULTS, PROMPT_FAULTS, failures_in_words, too_many_failures

PAUSED = "judge_paused"
# Within these bounds, a pause is as long as the failures have lasted, so each further failure doubles it.
SHORTEST = timedelta(minutes=10)
SHORTEST_IF_TEMPORARY = timedelta(seconds=5)
LONGEST = timedelta(hours=6)
# A fault that is usually temporary counts as lasting once it has gone on for this long.
TEMPORARY_FOR = timedelta(minutes=10)
ATTEMPTS_READ = 50

State = PaidAttempt.State


@dataclass(frozen=True)
class Pause:
    # The codes of the calls that failed, newest first.
    codes: list[str]
    reasons: list[str]
    began_at: datetime
    until: datetime
    # Whether the fault is likely to pass by itself, as a rate limit does.
    is_temporary: bool

    @property
    def is_on(self) -> bool:
        return self.until > timezone.now()

    @property
    def code(self) -> str:
        return self.codes[0]

    @property
    def is_project_wide(self) -> bool:
        return self.code in ACCOUNT_FAULTS

    @property
    def message(self) -> str:
        return " ".join(self.sentences)

    @property
    def sentences(self) -> list[str]:
        sentences = [
            f"Background calls to {'every judge' if self.is_project_wide else 'this judge'} are paused until "
            f"{self.until.astimezone(UTC):%-d %b %Y, %H:%M:%S} UTC, after {failures_in_words(self.codes)}.",
            *self.reasons,
            "To end the pause once the cause is mended, score one run, or start or retry a backfill.",
        ]
        if not (self.is_project_wide or self.is_temporary):
            sentences.append(
                "The model's name and limits are part of the evaluator's version: to change them, "
                "create a new version and score with that."
            )
        return sentences


def failures_in_a_row(attempts: QuerySet[PaidAttempt]) -> list[PaidAttempt]:
    """The calls that have failed since the last usable answer, newest first."""
    # A call that a dead worker or an erasure ended is skipped, because it says nothing about the judge.
    failed = Q(code__startswith="judge_") | Q(code__in=PROMPT_FAULTS)
    ended = attempts.filter(failed | Q(state=State.ANSWERED)).exclude(state=State.RELEASED)
    ended = ended.exclude(purpose=PaidAttempt.AGENT)
    return list(takewhile(lambda each: each.state != State.ANSWERED, ended.order_by("-pk")[:ATTEMPTS_READ]))


def latest_pause(version: EvaluatorVersion) -> Pause | None:
    """The pause that the latest failures call for, even if its time is over."""
    attempts = PaidAttempt.of(version.project)
    failures = list(takewhile(lambda each: each.code in ACCOUNT_FAULTS, failures_in_a_row(attempts)))
    if not failures:
        # The project's latest call met no fault of the account, so any earlier such fault has been mended.
        own = failures_in_a_row(attempts.filter(evaluator=version))
        failures = [each for each in own if each.code not in ACCOUNT_FAULTS]
    # One subject's retries count once.
    subjects: dict[str, str] = {}
    for each in failures:
        subjects.setdefault(each.subject_ref, str(each.code))
    if not (subjects and too_many_failures([*subjects.values()])):
        return None
    last = failures[0]
    assert last.finished_at
    # Measure only failures like the last one, so that an old lasting fault does not lengthen a rate limit.
    *_, first = takewhile(lambda each: bool(each.retry_at) == bool(last.retry_at), failures)
    lasted = last.finished_at - first.admitted_at
    length = min(max(lasted, SHORTEST_IF_TEMPORARY if last.retry_at else SHORTEST), LONGEST)
    return Pause(
        codes=[str(each.code) for each in failures],
        reasons=[*{each.code: each.reason for each in reversed(failures) if each.reason}.values()],
        began_at=last.finished_at,
        until=max(last.finished_at + length, last.retry_at or last.finished_at),
        is_temporary=last.retry_at is not None and lasted < TEMPORARY_FOR,
    )


def current_pause(version: EvaluatorVersion) -> Pause | None:
    pause = latest_pause(version) if version.pk and version.is_paid else None
    return pause if pause and pause.is_on else None
