from typing import Any

from pydantic import BaseModel, Field

from evals.freshness import STALE
from evals.measuring import Requester, score, store, stored_results
from evals.models import EvaluatorVersion
from evals.schemas.evaluators import EvaluatorRef
from evals.schemas.results import ResultView
from evals.scoring.kinds import SubjectKind
from evals.scoring.outcome import Unscored
from evals.subjects import NOUNS, Subject, find_subject
from evals.versions import find_version
from portal.core.actors import Actor
from portal.core.refusals import Refusal
from portal.core.registry.arguments import Arguments
from portal.core.registry.operation import Plan, Write, register
from portal.core.scopes import Scope
from portal.runs.filters import Text


class Evaluation(Arguments):
    evaluator: EvaluatorRef
    subject_kind: SubjectKind = SubjectKind.RUN
    subject_ref: Text = Field(description="The run's id, or the conversation's.")


class Evaluated(BaseModel):
    result: ResultView
    reused: bool = Field(description="True when this subject and version already had their result.")


@register
class EvaluateSubject(Write[Evaluation, Evaluated]):
    """Score one run or conversation now. A stored result is reused, never replaced."""

    name = "evaluate_subject"
    route = "/evaluation/evaluate"
    command = "evals evaluate"
    scopes = (Scope.EVALS_WRITE,)
    input = Evaluation
    output = Evaluated

    def plan(self, actor: Actor, arguments: Evaluation) -> Plan:
        version, subject = _find(actor, arguments)
        noun = NOUNS[subject.kind]
        # The stored result is no part of the plan: if a rival stores it first, this request reuses it.
        if stored_results(version, subject.kind, [subject.ref]).exists():
            effect = f"Returns the result that {version} already gave this {noun}. Nothing is scored again."
        elif isinstance(outcome := score(version, [subject])[0], Unscored):
            effect = f"Stores no score, because this {noun} lacks the evidence. {outcome.reason}"
        else:
            effect = f"Stores a score of {outcome.value:.3g} for this {noun}. No model is called."
        proposed: dict[str, Any] = arguments.model_dump(mode="json") | {
            "run_revisions": subject.run_revisions
        }
        return Plan(before=None, proposed=proposed, effects=[effect])

    def apply(self, actor: Actor, arguments: Evaluation) -> Evaluated | Refusal:
        version, subject = _find(actor, arguments)
        results = stored_results(version, subject.kind, [subject.ref])
        reused = results.exists()
        if not reused:
            (outcome,) = score(version, [subject])
            store(version, [subject], [outcome], Requester(actor.origin, actor.label))
            if isinstance(outcome, Unscored):
                return Refusal(outcome.code, f"Nothing was scored. {outcome.reason}", 422)
        return Evaluated(result=ResultView.of(actor, results.annotate(stale=STALE).get()), reused=reused)

    def summarise(self, arguments: Evaluation, receipt: Evaluated) -> str:
        done = "Reused the score of" if receipt.reused else "Scored"
        subject = f"{NOUNS[arguments.subject_kind]} {receipt.result.provenance.subject_ref}"
        return (
            f"{done} {subject} with {arguments.evaluator.evaluator_id} version {arguments.evaluator.version}."
        )


def _find(actor: Actor, arguments: Evaluation) -> tuple[EvaluatorVersion, Subject]:
    return (
        find_version(actor.project, **arguments.evaluator.model_dump()),
        find_subject(actor.project, arguments.subject_kind, arguments.subject_ref),
    )
