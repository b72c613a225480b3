"""The inputs and outputs of the queue operations."""

from datetime import datetime
from typing import Any, Literal, Self
from uuid import UUID

from pydantic import BaseModel, Field, model_validator

from annotations.models import QueueItem
from annotations.rubrics.schemas import RubricRef
from evals.evaluators.schemas import EvaluatorRef
from evals.scoring.kinds import SubjectKind
from portal.core.people.schemas import Email
from portal.core.registry.arguments import Arguments, Name
from portal.runs.filters import RunSelection, Text
from portal.stats.agreement import Kappa, Rate

MOST_ADDED = 5000


class QueueRef(Arguments):
    queue_id: UUID


class Fill(Arguments):
    source: QueueItem.Source = Field(
        QueueItem.Source.SELECTION,
        description="`standing` keeps adding matches; `disagreement` is where people and a judge differ.",
    )
    filter: RunSelection = RunSelection()
    count: int = Field(
        1000,
        ge=1,
        le=MOST_ADDED,
        description="The most to add. For a standing filter, the most to keep open.",
    )
    disagrees_with: Text | None = Field(None, description="For a disagreement: EVALUATOR_ID@VERSION.")

    @model_validator(mode="after")
    def _refuse_mismatch(self) -> Self:
        if (self.source == QueueItem.Source.DISAGREEMENT) != bool(self.disagrees_with):
            raise ValueError(
                "The source `disagreement` and `disagrees_with` go together. Give both or neither."
            )
        return self


class Staffing(Arguments):
    reviewers_per_item: int = Field(1, ge=1, le=20)
    reviewers: list[Email] = Field(
        [], max_length=200, description="By default, every reviewer, and any admin who begins."
    )
    adjudicators: list[Email] = Field([], max_length=200, description="By default, every admin.")


class NewQueue(Staffing):
    name: Name
    rubric: RubricRef
    subject_kind: SubjectKind = SubjectKind.RUN
    blind: bool = Field(True, description="Hide scores and others' labels from a reviewer until they submit.")
    fill: Fill | None = None


class ItemCounts(BaseModel):
    open: int = 0
    agreed: int = 0
    unclear: int = Field(0, description="No reviewer could tell.")
    disputed: int = 0
    adjudicated: int = 0
    erased: int = Field(0, description="Their subjects were erased before they were settled.")

    @property
    def total(self) -> int:
        """Without the erased ones, which nobody settled and nobody can."""
        return sum(dict(self).values()) - self.erased

    @property
    def settled(self) -> int:
        return self.total - self.open - self.disputed


class QueueView(BaseModel):
    queue_id: UUID
    name: str
    rubric: RubricRef
    subject_kind: SubjectKind
    reviewers_per_item: int
    reviewers: list[str]
    adjudicators: list[str]
    blind: bool
    standing: bool = Field(description="Whether a filter keeps adding to it.")
    audit_of: EvaluatorRef | None
    items: ItemCounts
    stranded: int | None = Field(
        None, description="Items that its people can no longer finish. Null in a list."
    )
    created_by: str
    created_at: datetime
    closed_at: datetime | None
    url: str


class Filled(QueueView):
    added: int


class ItemView(BaseModel):
    item_id: UUID
    subject_kind: SubjectKind
    subject_ref: str
    status: QueueItem.Status | None = Field(description="Null while a blind queue hides its labels from you.")
    final: dict[str, Any] | None = Field(description="The agreed or adjudicated answers, by metric name.")
    proof_url: str


class Statistic(BaseModel):
    value: float
    interval: tuple[float, float] | None = Field(description="95%. Null when there are too few to say.")
    count: int

    @classmethod
    def of(cls, figure: Kappa | Rate | None) -> Self | None:
        return cls(value=figure.value, interval=figure.interval, count=figure.count) if figure else None


class ReviewerProgress(BaseModel):
    reviewer: str
    submitted: int
    skipped: int
    adjudicated: int
    not_blind: int = Field(
        description="Items whose scores or labels they could see before their first label."
    )


class PairAgreement(BaseModel):
    reviewers: tuple[str, str]
    items: int
    same: int
    kappa: Statistic | None = Field(
        description="Cohen's. Null when both always gave one and the same answer."
    )


class Agreement(BaseModel):
    metric_name: str
    level: Literal["nominal", "ordinal"]
    items: int = Field(description="Those that two or more reviewers answered.")
    alpha: float | None = Field(
        description="Krippendorff's. Null with no such item, or only one answer ever."
    )
    pairs: list[PairAgreement]


class TagCount(BaseModel):
    tag: str
    items: int


class QueueReport(QueueView):
    progress: list[ReviewerProgress]
    agreement: list[Agreement]
    failure_tags: list[TagCount]
    hidden_labels: int = Field(
        description="Judgments that these figures leave out, since you are blind to them."
    )
