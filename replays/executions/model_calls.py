"""Charge a worker's model calls to the project: the judge's, customer's and simulator's, and the agent's."""

import json
import logging
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from functools import partial
from typing import Any

from django.conf import settings
from django.db import DatabaseError, InterfaceError, connection

from evals.budgets.calls import RECHECK_BUDGET_SECONDS, ReplayCall, send_replay_call
from evals.budgets.judge_requests import check_evidence, policy_of
from evals.budgets.ledger import (
    MOST_USD_A_CALL,
    State,
    begin_agent_call,
    end_agent_call,
    may_fit_after_live_calls,
)
from evals.budgets.limits import check_budget, money_limit, price_of_model
from evals.budgets.pauses import failures_in_a_row
from evals.models import ModelPrice, PaidAttempt
from evals.results.storage import Requester
from evals.scoring.judge_evidence import EvidenceClass
from evals.scoring.patterns import Redactor
from portal.core.models import Project
from portal.gateway.replies import ModelFailure, ModelReply, ModelUsage, too_many_failures
from portal.traces.values import safe_text
from replayproof.common.refusals import Refusal
from replays.engine.model_client import (
    PARTIES,
    PAUSES_SECONDS,
    ModelQuestion,
    failure_in,
    stop_message,
    with_retries,
)
from replays.engine.spending import CostReservation, Price, Spending
from replays.engine.trial_server.log import Fault
from replays.executions.records import longest_trial_seconds
from replays.models import Replay

logger = logging.getLogger(__name__)

# The customer reads messages, a simulation reads tool calls, and a scene's judge reads both.
NEEDED_EVIDENCE = (EvidenceClass.MESSAGES, EvidenceClass.TOOL_CALLS)
# These refusals spoil one trial. Any other would refuse every later call too, so it stops the replay.
_SPOIL_ONE_TRIAL = ("evidence_too_long", "content_policy_changed", "attempt_consumed", "cancelled")
_RETRIED = ("judge_rate_limited", "judge_unavailable")


def usable_model(project: Project) -> str | Refusal:
    if not (model := settings.GATEWAY and settings.GATEWAY.default_model):
        message = (
            "This server has no judge. Its operator sets OPENROUTER_API_KEY or REPLAYPROOF_JUDGE_BASE_URL, "
            "with REPLAYPROOF_JUDGE_MODEL."
        )
        return Refusal("judge_not_configured", message, 409)
    try:
        check_evidence(NEEDED_EVIDENCE, policy_of(project))
        check_budget(project, price_of_model(project, model))
    except Refusal as refusal:
        return Refusal(refusal.code, f"{refusal.message} Replays ask {model}.", refusal.status)
    return str(model)


class PortalModels:
    """The engine's model client for one trial on a worker. It charges every call to the project."""

    def __init__(self, replay: Replay, scene: str, patterns: Sequence[str], spending: Spending) -> None:
        self.redactor = Redactor(patterns)
        self._replay, self._scene, self._patterns = replay, scene, list(patterns)
        self._spending = spending
        # Why the whole replay must stop.
        self.stopped: Fault | None = None
        # Set when the trial's result is no longer wanted.
        self.abandoned = False

    def ask(self, question: ModelQuestion) -> str:
        try:
            answer = with_retries(lambda: self._call(question))
            failure = failure_in(question, answer)
            codes = self._failed_questions(question, failure) if failure else []
        except Refusal as refusal:
            raise self._fault(
                question, refusal.code, refusal.message, refusal.code not in _SPOIL_ONE_TRIAL
            ) from None
        except (DatabaseError, InterfaceError):
            message = "What has been spent cannot be checked or recorded. Tell the server's operator."
            raise self._fault(question, "spend_accounting_unavailable", message, stops=True) from None
        finally:
            # Questions come from a trial's short-lived threads, each with a connection of its own.
            connection.close()
        if failure and too_many_failures(codes):
            message = stop_message(question.model or self._replay.model or "", codes, failure)
            raise self._fault(question, failure.code, message, stops=True)
        if isinstance(answer, ModelFailure):
            raise self._fault(question, answer.code, answer.message, stops=False)
        return answer.content

    def _failed_questions(self, question: ModelQuestion, last: ModelFailure) -> list[str]:
        """The codes of the latest unbroken series of failed questions, across all trials and workers."""
        own = PaidAttempt.of(self._replay.project).filter(
            replay_id=self._replay.replay_id, purpose=question.purpose
        )
        counts = Counter(str(each.code) for each in failures_in_a_row(own))
        for code in counts:
            if last.retryable if code == last.code else code in _RETRIED:
                counts[code] //= 1 + len(PAUSES_SECONDS)
        counts[last.code] -= 1
        return [last.code, *counts.elements()]

    def _call(self, question: ModelQuestion) -> ModelReply | ModelFailure:
        replay = self._replay
        call = ReplayCall(
            project=replay.project,
            replay_id=replay.replay_id,
            scene=self._scene,
            purpose=question.purpose,
            requester=Requester(replay.origin, replay.requested_by),
            model=question.model or replay.model or "",
            evidence=question.evidence,
            redacted_with=self._patterns,
            messages=question.messages,
            schema=question.schema,
            max_completion_tokens=question.max_completion_tokens,
            failure_in=partial(failure_in, question),
        )
        unfinished = Replay.across_projects.filter(pk=replay.pk, finished_at=None)
        attempt, answer = send_replay_call(call, lambda: not self.abandoned and unfinished.exists())
        if attempt.state != attempt.State.RELEASED:
            # This only adds to the replay's own totals. The project's budget has already allowed the call.
            self._spending.settle(self._spending.reserve("", 0, 0), ModelUsage(cost_usd=attempt.cost_usd))
        return answer

    def _fault(self, question: ModelQuestion, code: str, message: str, stops: bool) -> Fault:
        if stops:
            self.stopped = self.stopped or Fault("harness", code, message)
        return Fault("harness" if stops else PARTIES[question.purpose], code, message)


class AgentSpending(Spending):
    """The live calls of one trial's agent. The project's ledger decides whether each of them fits."""

    def __init__(
        self, replay: Replay, scene: str, prices: Mapping[str, Price], is_over: Callable[[], object]
    ) -> None:
        """The operator's `prices` come before the project's."""
        known = {row.model: _as_price(row) for row in ModelPrice.of(replay.project)} | dict(prices)
        # With any limit, even this one, the proxy gives each request a bound.
        super().__init__(None, None if money_limit(replay.project) is None else Decimal("Infinity"), known)
        self._replay, self._scene, self._is_over = replay, scene, is_over
        self._attempts: dict[int, PaidAttempt] = {}

    def reserve(self, model: str, input_tokens: int, output_tokens: int) -> CostReservation:
        price = self.prices.get(model) if self.max_cost else None
        attempt = self._begin(model, price.at_most(input_tokens, output_tokens) if price else None)
        try:
            reservation = super().reserve(model, input_tokens, output_tokens)
        except Fault:
            self._end(attempt, State.RELEASED)
            raise
        self._attempts[id(reservation)] = attempt
        return reservation

    def settle(
        self, reservation: CostReservation, usage: ModelUsage, *, billable: bool = True
    ) -> Decimal | None:
        cost = super().settle(reservation, usage, billable=billable)
        if attempt := self._attempts.pop(id(reservation), None):
            source = "provider" if usage.cost_usd is not None else "price" if billable else "rejection"
            answered = usage.model or usage.input_tokens is not None or cost is not None
            state = State.FAILED if not billable else State.ANSWERED if answered else State.LOST
            tokens = {"input_tokens": usage.input_tokens, "output_tokens": usage.output_tokens}
            known = {} if cost is None else {"cost_usd": min(cost, MOST_USD_A_CALL), "cost_source": source}
            self._end(attempt, state, **tokens, **known)
        return cost

    def cancel(self, reservation: CostReservation) -> None:
        self._end(self._attempts.pop(id(reservation)), State.RELEASED)
        super().cancel(reservation)

    def stop(self, fault: Fault) -> Fault:
        if fault.code == "cost_limit":
            message = (
                "The money limit cannot bound a model call of the agent: its provider stores its input, "
                "ignores its token limit, or does not charge by tokens. Use recorded answers, or no limit."
            )
            fault = Fault("harness", "spend_contract_unsupported", message)
        return super().stop(fault)

    def _begin(self, model: str, worst: Decimal | None) -> PaidAttempt:
        replay, name = self._replay, safe_text(model[:200])
        about = {"replay_id": replay.replay_id, "subject_ref": self._scene, "model": name}
        requester = Requester(replay.origin, replay.requested_by)
        try:
            while not self._is_over():
                try:
                    return begin_agent_call(
                        replay.project, requester, worst, longest_trial_seconds(), **about
                    )
                except Refusal as refusal:
                    if not may_fit_after_live_calls(replay.project, refusal):
                        message = f"The agent called the model {json.dumps(name)}. {refusal.message}"
                        raise replace(self.stop(Fault("harness", refusal.code, message))) from None
                time.sleep(RECHECK_BUDGET_SECONDS)
            raise Fault("harness", "interrupted", "The trial had ended, so nothing was sent.")
        finally:
            connection.close()

    def _end(self, attempt: PaidAttempt, state: State, **columns: Any) -> None:
        try:
            end_agent_call(attempt, state, **columns)
        except (DatabaseError, InterfaceError):
            logger.exception(
                "Attempt %s: its end could not be stored, so it keeps its hold.", attempt.attempt_id
            )
        finally:
            connection.close()


def _as_price(row: ModelPrice) -> Price:
    return Price.model_construct(
        input_per_million=float(row.input_usd_per_million),
        output_per_million=float(row.output_usd_per_million),
        max_output_tokens=row.max_output_tokens,
    )
