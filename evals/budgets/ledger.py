"""Every change to a paid attempt and to the sums of its day. Each happens under the project's lock.

    held    -> sending | released
    sending -> answered | failed | lost | released
    lost    -> answered | failed | released

- `released` means that nothing was sent. From `held` that is certain, because an attempt cannot be sent until
  it has been marked as `sending`. From `sending` it means that no connection was made.
- `lost` means that the call may have been sent and no answer was stored. If its process was only slow, the
  answer can still arrive.
- A call that ends with no known cost holds its money until an admin says what it cost.
"""

from dataclasses import asdict
from datetime import timedelta
from decimal import Decimal
from typing import Any

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from evals.budgets.judge_requests import PreparedRequest, policy_of
from evals.budgets.limits import Totals, accounting, check_budget, check_money, money_limit
from evals.models import EvaluatorVersion, ModelPrice, PaidAttempt, PaidDay
from evals.results.storage import Requester
from evals.results.subjects import Subject
from portal.core.models import Project
from portal.gateway.replies import ModelUsage
from portal.runs.erasure.tombstones import refuse_erased_since
from replayproof.common.refusals import Refusal

State = PaidAttempt.State

# How long a process may take between holding and sending, or between the reply and storing it.
GRACE = timedelta(seconds=20)
# A cap that keeps an absurd cost from a provider within the column. No price can reserve this much.
MOST_USD_A_CALL = Decimal(100_000)


def totals_of(attempt: PaidAttempt) -> Totals:
    """What an attempt adds to its day. Until its cost is known, its whole reservation stays held."""
    if attempt.state == State.RELEASED:
        return Totals()
    confirmed, costed = attempt.state in (State.ANSWERED, State.FAILED), attempt.cost_usd is not None
    is_agents = attempt.purpose == PaidAttempt.AGENT
    return Totals(
        charged=int(confirmed),
        held=int(not confirmed),
        agent_charged=int(is_agents and confirmed),
        agent_held=int(is_agents and not confirmed),
        charged_usd=attempt.cost_usd or Decimal(0),
        held_usd=Decimal(0) if costed else attempt.reserved_usd or Decimal(0),
        costed=int(costed),
        unbounded=int(not costed and attempt.reserved_usd is None and attempt.state not in PaidAttempt.LIVE),
    )


def attempts_on(version: EvaluatorVersion, subject: Subject) -> QuerySet[PaidAttempt]:
    return PaidAttempt.across_projects.filter(
        evaluator=version, subject_kind=subject.kind, subject_ref=subject.ref
    )


def hold_for_subject(
    version: EvaluatorVersion, subject: Subject, request: PreparedRequest, requester: Requester
) -> PaidAttempt:
    # An erasure also takes the project's lock, so the runs cannot be erased between this check and the hold.
    refuse_erased_since(subject.rows)
    about = {
        "subject_kind": subject.kind.value,
        "subject_ref": subject.ref,
        "expectation": subject.expectation,
    }
    return hold_call(version.project, request, requester, evaluator=version, **about)


def hold_call(project: Project, request: PreparedRequest, requester: Requester, **about: Any) -> PaidAttempt:
    """Reserve one of the day's calls and the largest possible charge, or refuse."""
    now, price = timezone.now(), request.price
    attempt = PaidAttempt(
        project=project,
        **about,
        origin=requester.origin,
        requested_by=requester.label,
        admitted_at=now,
        expires_at=now + GRACE,
        request_digest=request.digest,
        request_bytes=len(request.body),
        cut_characters=request.prompt.cut_characters,
        redactions=request.prompt.redactions,
        policy_revision=request.policy_revision,
        reserved_usd=price.max_charge_usd if price else None,
    )
    with accounting():
        check_budget(project, price, now.date())
        attempt.save()
        _update_day_totals(attempt, Totals())
    return attempt


def begin_agent_call(
    project: Project, requester: Requester, worst: Decimal | None, seconds: float, **about: Any
) -> PaidAttempt:
    """Reserve the most that a replayed agent's own call can cost, or refuse. It is sent once this commits."""
    now = timezone.now()
    attempt = PaidAttempt(
        project=project,
        **about,
        purpose=PaidAttempt.AGENT,
        origin=requester.origin,
        requested_by=requester.label,
        state=State.SENDING,
        admitted_at=now,
        expires_at=now + timedelta(seconds=seconds) + GRACE,
        reserved_usd=worst,
        # The agent wrote the request, and the content policy does not apply to it.
        **dict.fromkeys(("request_bytes", "cut_characters", "redactions", "policy_revision"), 0),
    )
    with accounting(), transaction.atomic(durable=True):
        expire_attempts(project)
        if (limit := money_limit(project)) is not None:
            check_money(project, limit, worst, now.date())
        attempt.save()
        _update_day_totals(attempt, Totals())
    return attempt


@transaction.atomic
def end_agent_call(attempt: PaidAttempt, state: State, **columns: Any) -> None:
    _lock(attempt)
    if attempt.state in (State.SENDING, State.LOST):
        _end(attempt, state, **columns)


def begin_sending(attempt: PaidAttempt, timeout_seconds: float) -> Refusal | None:
    """Commit that the attempt is being sent, which must happen before the first byte leaves."""
    with transaction.atomic(durable=True):
        _lock(attempt)
        if attempt.state != State.HELD:
            return Refusal("attempt_consumed", "The attempt ran out before it was sent. Try again.", 409)
        if policy_of(attempt.project).revision != attempt.policy_revision:
            changed = Refusal(
                "content_policy_changed", "The content policy has just changed. Try again.", 409
            )
            _end(attempt, State.RELEASED, code=changed.code, reason=changed.message, retry_at=timezone.now())
            return changed
        attempt.state = State.SENDING
        attempt.expires_at = timezone.now() + timedelta(seconds=timeout_seconds) + GRACE
        attempt.save()
    return None


def record_ending(
    attempt: PaidAttempt,
    state: State,
    usage: ModelUsage,
    price: ModelPrice | None,
    turned_away: bool = False,
    **ending: Any,
) -> None:
    """Record how a call ended and what it cost. A cost above the reservation stops further paid work."""
    _lock(attempt)
    if attempt.state not in (State.SENDING, State.LOST):
        return
    cost, source = usage.cost_usd, "provider"
    if turned_away:
        cost, source = Decimal(0), "rejection"
    elif cost is None and price:
        cost, source = price.cost_if_counted(usage.input_tokens, usage.output_tokens), "price"
    known = {} if cost is None else {"cost_usd": min(cost, MOST_USD_A_CALL), "cost_source": source}
    tokens = {"input_tokens": usage.input_tokens, "output_tokens": usage.output_tokens}
    _end(attempt, state, model=usage.model, **tokens, **known, **ending)
    if price and cost is not None and cost > price.max_charge_usd:
        ModelPrice.of(attempt.project).filter(model=price.model).update(breached_at=timezone.now())


def attempts_of_unknown_cost(project: Project) -> QuerySet[PaidAttempt]:
    ended = (State.ANSWERED, State.FAILED, State.LOST)
    return PaidAttempt.of(project).filter(state__in=ended, cost_usd=None)


def set_cost(attempt: PaidAttempt, cost: Decimal) -> None:
    """Record the cost that an admin gives. The call may have been sent, so it still counts for its day."""
    before = totals_of(attempt)
    attempt.cost_usd, attempt.cost_source = cost, "admin"
    attempt.save(update_fields=["cost_usd", "cost_source"])
    _update_day_totals(attempt, before)


def may_fit_after_live_calls(project: Project, refusal: Refusal) -> bool:
    """Whether waiting may help, since a call under way usually frees most of its reservation."""
    live = PaidAttempt.of(project).filter(state__in=PaidAttempt.LIVE, reserved_usd__gt=0)
    return refusal.code == "budget_exhausted" and live.exists()


def overdue_attempts() -> QuerySet[PaidAttempt]:
    return PaidAttempt.across_projects.filter(state__in=PaidAttempt.LIVE, expires_at__lte=timezone.now())


@transaction.atomic
def expire_attempts(project: Project) -> None:
    """End the attempts whose processes have died."""
    project.lock()
    with accounting():
        for attempt in overdue_attempts().filter(project=project):
            if attempt.state == State.HELD:
                reason = "The process stopped before it sent anything."
                _end(
                    attempt, State.RELEASED, code="attempt_abandoned", reason=reason, retry_at=timezone.now()
                )
            else:
                reason = "The process stopped after the call may have left, and no answer was stored."
                _end(attempt, State.LOST, code="attempt_consumed", reason=reason)


def _lock(attempt: PaidAttempt) -> None:
    attempt.project.lock()
    attempt.refresh_from_db(fields=["state", "cost_usd", "cost_source", "subject_ref"])


def _end(attempt: PaidAttempt, state: State, **columns: Any) -> None:
    before = totals_of(attempt)
    ended = {"code": None, "reason": None, "retry_at": None, "finished_at": timezone.now(), "state": state}
    for name, value in (ended | columns).items():
        setattr(attempt, name, value)
    attempt.save()
    # The day's sums must use the cost as the database rounded it.
    attempt.refresh_from_db(fields=["cost_usd"])
    _update_day_totals(attempt, before)


def _update_day_totals(attempt: PaidAttempt, before: Totals) -> None:
    day, _ = PaidDay.across_projects.get_or_create(
        project_id=attempt.project_id, day=attempt.admitted_at.date(), evaluator_id=attempt.evaluator_id
    )
    for name, amount in asdict(totals_of(attempt)).items():
        setattr(day, name, getattr(day, name) + amount - getattr(before, name))
    day.save()
