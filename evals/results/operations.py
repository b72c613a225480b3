"""The write that scores one run or conversation at once."""

import time
from contextlib import suppress
from functools import partial
from typing import Any

from pydantic import BaseModel, Field

from evals.budgets.calls import send_and_store
from evals.budgets.judge_requests import PreparedRequest, paid_effects, prepare_request, request_preview
from evals.budgets.ledger import attempts_on, expire_attempts, hold_for_subject
from evals.evaluators.queries import find_version
from evals.evaluators.schemas import EvaluatorRef
from evals.models import EvaluatorVersion, PaidAttempt, Result
from evals.results.blind_review import visible_subjects
from evals.results.schemas import Rescore, ResultView
from evals.results.storage import Requester, reusable_result, score_subjects, store_outcomes, stored_result
from evals.results.subjects import NOUNS, Subject, find_subject
from evals.scoring.kinds import SubjectKind
from evals.scoring.scorer import Score, Unscored
from portal.core.actors import Actor
from portal.core.registry.arguments import Arguments
from portal.core.registry.operation import Later, Plan, Write, register
from portal.core.scopes import Scope
from portal.runs.filters import Text
from replayproof.common.refusals import Refusal

WAIT_FOR_RIVAL_SECONDS = 5


class Evaluation(Arguments):
    evaluator: EvaluatorRef
    subject_kind: SubjectKind = SubjectKind.RUN
    subject_ref: Text = Field(description="The run's id, or the conversation's.")
    rescore: Rescore = False


class Evaluated(BaseModel):
    result: ResultView
    reused: bool = Field(description="True when this subject and version already had their result.")


@register
class EvaluateSubject(Write[Evaluation, Evaluated]):
    """Score one run or conversation now. A stored result is reused, but `rescore` replaces a stale one."""

    name = "evaluate_subject"
    route = "/evaluation/evaluate"
    command = "evals evaluate"
    scopes = (Scope.EVALS_WRITE,)

    def outline(self, actor: Actor, arguments: Evaluation) -> Plan:
        # Whether a conversation exists depends on what traces hold, so an outline does not look it up.
        if arguments.subject_kind is SubjectKind.CONVERSATION:
            version = find_version(actor.project, **arguments.evaluator.model_dump())
            effects = [
                f"Scores this conversation with {version.quoted}, if it is stored and has no result to "
                "reuse.",
                *paid_effects(version),
            ]
            return Plan(before=None, proposed=arguments.model_dump(mode="json"), effects=effects)
        version, subject = _find_visible(actor, arguments)
        if reused := reusable_result(version, subject, arguments.rescore):
            effects = _reuse_effects(version, subject, reused)
        elif version.is_paid:
            effects = paid_effects(version)
        else:
            effects = [f"Scores this {NOUNS[subject.kind]} with {version.quoted}. No model is called."]
        return Plan(before=None, proposed=_proposed(arguments, subject), effects=effects)

    def plan(self, actor: Actor, arguments: Evaluation) -> Plan:
        version, subject = _find_visible(actor, arguments)
        noun, step = NOUNS[subject.kind], _next_step(version, subject)
        proposed = _proposed(arguments, subject)
        if isinstance(step, PreparedRequest):
            # This makes the token good only for the exact request that the preview showed.
            proposed["request_digest"] = step.digest
        # The token does not depend on the stored result. If a rival stores one first, this request reuses it.
        if reused := reusable_result(version, subject, arguments.rescore):
            return Plan(before=None, proposed=proposed, effects=_reuse_effects(version, subject, reused))
        if isinstance(step, Unscored):
            effects = [f"This {noun} gets no verdict. {step.reason}"]
        elif isinstance(step, Score):
            effects = [f"Stores a score of {step.value:.3g} for this {noun}. No model is called."]
        else:
            effects = paid_effects(version)
        if arguments.rescore and (stale := stored_result(version, subject)):
            until = "" if isinstance(step, Unscored) else " until the new one is stored"
            effects.append(
                f"The earlier score of {stale.numeric_value:.3g} counts{until}, and stays on record."
            )
        if not all(row.has_root for row in subject.rows):
            effects.append(
                "A root span has not arrived. If the run is still going, the score is of a part of it."
            )
        return Plan(before=None, proposed=proposed, effects=effects)

    def illustrate(self, actor: Actor, arguments: Evaluation) -> dict[str, Any]:
        version, subject = _find(actor, arguments)
        if version.is_paid and not reusable_result(version, subject, arguments.rescore):
            with suppress(Refusal):
                if isinstance(outgoing := prepare_request(version, subject), PreparedRequest):
                    return request_preview(actor, subject.ref, outgoing)
        return {}

    def apply(self, actor: Actor, arguments: Evaluation) -> Evaluated | Refusal | Later[Evaluated]:
        version, subject = _find(actor, arguments)
        requester = Requester(actor.origin, actor.label)
        if stored := reusable_result(version, subject, arguments.rescore):
            return Evaluated(result=ResultView.of(actor, stored), reused=True)
        if version.is_paid:
            expire_attempts(actor.project)
            if _is_live(version, subject):
                return Later(
                    "Waited for another caller's evaluation.",
                    partial(self.recover, actor, arguments),
                    charged=False,
                )
        step = _next_step(version, subject)
        if isinstance(step, Refusal):
            return step
        if isinstance(step, PreparedRequest):
            try:
                attempt = hold_for_subject(version, subject, step, requester)
            except Refusal as refusal:
                return refusal
            return Later(
                f"Asked {version.model} to judge {NOUNS[subject.kind]} {subject.ref} with {version}.",
                lambda: send_and_store(attempt, subject, step) or _scored(actor, version, subject),
            )
        store_outcomes(version, [subject], [step], requester)
        if isinstance(step, Unscored):
            return Refusal(step.code, f"Nothing was scored. {step.reason}", 422)
        return _scored(actor, version, subject)

    def recover(self, actor: Actor, arguments: Evaluation) -> Evaluated | Refusal:
        version, subject = _find(actor, arguments)
        deadline = time.monotonic() + WAIT_FOR_RIVAL_SECONDS
        while (live := _is_live(version, subject)) and time.monotonic() < deadline:
            time.sleep(0.1)
        stored = stored_result(version, subject)
        last = attempts_on(version, subject).order_by("pk").last()
        # Do not answer with the result that was to be replaced. One that went stale during its call is fine.
        if stored and (
            reusable_result(version, subject, arguments.rescore) or (last and stored.attempt == last)
        ):
            return Evaluated(result=ResultView.of(actor, stored), reused=True)
        if live:
            noun = NOUNS[subject.kind]
            message = f"A judge is being asked about this {noun} now. Read its result shortly, or ask again."
            return Refusal("evaluation_in_progress", message, 409)
        message = "The attempt for this confirmation ended with no result. To pay for another, preview again."
        return Refusal("attempt_consumed", message, 409)

    def summarise(self, arguments: Evaluation, receipt: Evaluated) -> str:
        done = "Reused the score of" if receipt.reused else "Scored"
        subject = f"{NOUNS[arguments.subject_kind]} {receipt.result.provenance.subject_ref}"
        return f"{done} {subject} with {arguments.evaluator}."


def _find(actor: Actor, arguments: Evaluation) -> tuple[EvaluatorVersion, Subject]:
    return (
        find_version(actor.project, **arguments.evaluator.model_dump()),
        find_subject(actor.project, arguments.subject_kind, arguments.subject_ref),
    )


def _find_visible(actor: Actor, arguments: Evaluation) -> tuple[EvaluatorVersion, Subject]:
    version, subject = _find(actor, arguments)
    if not visible_subjects([subject], actor):
        noun = NOUNS[subject.kind]
        message = f"This {noun} waits for you in a blind queue, so its scores are hidden. Review it first."
        raise Refusal("blind_review_pending", message, 403)
    return version, subject


def _proposed(arguments: Evaluation, subject: Subject) -> dict[str, Any]:
    return arguments.model_dump(mode="json") | {"run_revisions": subject.run_revisions}


def _reuse_effects(version: EvaluatorVersion, subject: Subject, reused: Result) -> list[str]:
    noun = NOUNS[subject.kind]
    effects = [f"Returns the result that {version.quoted} already gave this {noun}. Nothing is scored again."]
    if vars(reused)["stale"]:
        effects.append(f"The {noun} has changed since. For a new score, ask to score it again (rescore).")
    return effects


def _next_step(version: EvaluatorVersion, subject: Subject) -> Score | Unscored | PreparedRequest | Refusal:
    """A rule's outcome, a judge's request, or why a judge cannot be asked. It stores nothing."""
    try:
        return prepare_request(version, subject) if version.is_paid else score_subjects(version, [subject])[0]
    except Refusal as refusal:
        # A temporary fault must not shape the plan, or the token would later be refused as out of date.
        if refusal.status == 503:
            raise
        return refusal


def _is_live(version: EvaluatorVersion, subject: Subject) -> bool:
    return attempts_on(version, subject).filter(state__in=PaidAttempt.LIVE).exists()


def _scored(actor: Actor, version: EvaluatorVersion, subject: Subject) -> Evaluated | Refusal:
    if not (result := stored_result(version, subject)):
        message = (
            "Late spans have just joined the conversation to another, which has its result. Read that one."
        )
        return Refusal("state_changed", message, 409)
    return Evaluated(result=ResultView.of(actor, result), reused=False)
