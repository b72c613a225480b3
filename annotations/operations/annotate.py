from typing import Any, Self

from pydantic import BaseModel, Field, model_validator

from annotations.judging import append_judgment
from annotations.models import Judgment
from annotations.people import OnlyPeople, user_pk
from annotations.questions import LONGEST_TEXT
from annotations.schemas.judgments import AnnotationView
from evals.results.subjects import NOUNS, Subject, find_subject
from evals.scoring.kinds import SubjectKind
from portal.core.actors import Actor
from portal.core.registry.arguments import Arguments, Name
from portal.core.registry.operation import Plan, Write, register
from portal.runs.filters import Text


class NewAnnotation(Arguments):
    subject_kind: SubjectKind = SubjectKind.RUN
    subject_ref: Text = Field(description="The run's id, or the conversation's.")
    metric_name: Name = Field(
        description="What you are judging. An evaluator's metric name checks that evaluator."
    )
    numeric_value: float | None = Field(None, ge=-1e12, le=1e12, description="1 is a pass and 0 a fail.")
    label: Name | None = Field(None, description="Such as pass, fail or a category.")
    comment: str = Field("", max_length=LONGEST_TEXT)

    @model_validator(mode="after")
    def _refuse_no_verdict(self) -> Self:
        if self.numeric_value is None and self.label is None:
            raise ValueError("Give numeric_value or label.")
        return self


class Annotated(BaseModel):
    annotation: AnnotationView
    proof_url: str


@register
class SubmitAnnotation(OnlyPeople, Write[NewAnnotation, Annotated]):
    """Record your own judgment of a run or conversation. Only a signed-in person can."""

    name = "submit_annotation"
    route = "/evaluation/annotations"
    command = "evals annotations add"
    input = NewAnnotation
    output = Annotated

    def plan(self, actor: Actor, arguments: NewAnnotation) -> Plan:
        subject, earlier = _find(actor, arguments)
        effects = [f"Records this as the judgment of {actor.label}. It can be revised, but never deleted."]
        if earlier:
            effects.append(f"It replaces your revision {earlier.revision}, which stays in the history.")
        proposed = arguments.model_dump(mode="json") | {"run_revisions": subject.run_revisions}
        return Plan(before=_said(earlier) if earlier else None, proposed=proposed, effects=effects)

    def apply(self, actor: Actor, arguments: NewAnnotation) -> Annotated:
        subject, earlier = _find(actor, arguments)
        answers = {arguments.metric_name: arguments.model_dump(include={"numeric_value", "label"})}
        judgment = append_judgment(actor, subject, answers, earlier, comment=arguments.comment)
        annotation = AnnotationView.of(actor, judgment.answers.get())
        return Annotated(annotation=annotation, proof_url=annotation.proof_url)

    def summarise(self, arguments: NewAnnotation, receipt: Annotated) -> str:
        subject = f"{NOUNS[arguments.subject_kind]} {receipt.annotation.subject_ref}"
        return f"Judged {arguments.metric_name} of {subject}."


def _find(actor: Actor, wanted: NewAnnotation) -> tuple[Subject, Judgment | None]:
    subject = find_subject(actor.project, wanted.subject_kind, wanted.subject_ref)
    mine = Judgment.of(actor.project).filter(
        Judgment.CURRENT, user=user_pk(actor), item=None, subject_kind=subject.kind, run__in=subject.rows
    )
    return subject, mine.filter(answers__metric_name=wanted.metric_name).last()


def _said(judgment: Judgment) -> dict[str, Any]:
    answer = judgment.answers.get()
    return {
        "numeric_value": answer.numeric_value,
        "label": answer.label,
        "comment": judgment.comment,
        "revision": judgment.revision,
    }
