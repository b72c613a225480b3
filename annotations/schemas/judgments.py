from datetime import datetime
from typing import Self
from uuid import UUID

from pydantic import BaseModel, Field

from annotations.models import Answer, Task
from annotations.schemas.rubrics import RubricRef
from evals.results.subjects import proof_path
from evals.scoring.kinds import SubjectKind
from portal.core.actors import Actor


class StepView(BaseModel):
    run_id: str
    position: int
    name: str
    span_id: str | None


class AnnotationView(BaseModel):
    """One answer of one revision of a person's judgment."""

    judgment_id: UUID
    subject_kind: SubjectKind
    subject_ref: str
    metric_name: str
    numeric_value: float | None
    label: str | None
    text: str | None
    cannot_tell: bool
    comment: str
    failure_tags: list[str]
    step: StepView | None = Field(description="Where the person says that it went wrong.")
    reviewer: str
    channel: str
    task: Task
    queue_id: UUID | None
    rubric: RubricRef | None
    run_revisions: dict[str, int]
    saw_scores: bool = Field(description="Whether the person could see evaluators' scores.")
    saw_labels: bool = Field(description="Whether they could see other people's labels.")
    revision: int
    withdrawn: bool
    current: bool = Field(description="False once a later revision replaces it.")
    created_at: datetime
    proof_url: str

    @classmethod
    def of(cls, actor: Actor, answer: Answer) -> Self:
        judgment = answer.judgment
        derived = {
            "reviewer": judgment.user.email,
            "queue_id": judgment.item.queue.queue_id if judgment.item else None,
            "rubric": judgment.rubric.ref if judgment.rubric else None,
            "current": not hasattr(judgment, "replaced_by"),
            "proof_url": actor.base_url
            + proof_path(actor.project, judgment.subject_kind, judgment.subject_ref),
        }
        return cls.model_validate(vars(answer) | vars(judgment) | derived)
