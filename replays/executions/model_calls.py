"""Ask the judge, the customer and the simulator on a worker, within the project's policy and budget."""

from collections import Counter
from collections.abc import Sequence
from functools import partial

from django.conf import settings
from django.db import DatabaseError, InterfaceError, connection

from evals.budgets.calls import ReplayCall, send_replay_call
from evals.budgets.judge_requests import check_evidence, policy_of
from evals.budgets.limits import check_budget, price_of_model
from evals.budgets.pauses import failures_in_a_row
from evals.models import PaidAttempt
from evals.results.storage import Requester
from evals.scoring.judge_evidence import EvidenceClass
from evals.scoring.patterns import Redactor
from portal.core.models import Project
from portal.gateway.replies import ModelFailure, ModelReply, ModelUsage, too_many_failures
from replayproof.common.refusals import Refusal
from replays.engine.model_client import (
    PARTIES,
    PAUSES_SECONDS,
    ModelQuestion,
    failure_in,
    stop_message,
    with_retries,
)
from replays.engine.spending import Spending
from replays.engine.trial_server.log import Fault
from replays.models import Replay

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
