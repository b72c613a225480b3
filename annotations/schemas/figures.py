from datetime import datetime
from typing import Literal, Self
from uuid import UUID

from pydantic import BaseModel, Field

from annotations.schemas.queues import QueueView
from evals.evaluators.schemas import EvaluatorRef
from portal.stats.agreement import Confusion, Kappa, Rate


class Figure(BaseModel):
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
    kappa: Figure | None = Field(description="Cohen's. Null when both always gave one and the same answer.")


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


class Matrix(BaseModel):
    both_pass: int
    judge_only: int = Field(description="The evaluator passed it and people failed it.")
    human_only: int
    both_fail: int


class VersionCalibration(BaseModel):
    evaluator: EvaluatorRef
    metric_name: str
    matrix: Matrix
    sensitivity: Figure | None = Field(
        description="Of what people pass, the share that the evaluator passes."
    )
    specificity: Figure | None = Field(description="Of what people fail, the share that the evaluator fails.")
    kappa: Figure | None
    not_scored: int = Field(description="Subjects with a human verdict and no result of this version.")
    conflicting: int = Field(description="Subjects left out because people differ on them.")
    unfinished: int = Field(description="Left out because their queue item lacks a review.")
    cannot_tell: int = Field(description="Left out because nobody could tell.")
    not_pass_fail: int = Field(description="Left out because the label is neither a pass nor a fail.")
    trials: int = Field(description="Left out because they are a replay's trials, and not production.")
    hidden: int = Field(description="Left out until you have done your part in a blind queue.")

    @property
    def left_out(self) -> list[tuple[int, str]]:
        reasons = {
            "not scored by this version": self.not_scored,
            "on which people differ": self.conflicting,
            "waiting for another review": self.unfinished,
            "where nobody could tell": self.cannot_tell,
            "with a label that is neither pass nor fail": self.not_pass_fail,
            "from a replay, not production": self.trials,
            "hidden until you have done your part in a blind queue": self.hidden,
        }
        return [(count, reason) for reason, count in reasons.items() if count]

    @classmethod
    def of(cls, confusion: Confusion, **rest: object) -> Self:
        figures = {
            name: Figure.of(getattr(confusion, name)) for name in ("sensitivity", "specificity", "kappa")
        }
        matrix = Matrix.model_validate(confusion, from_attributes=True)
        return cls.model_validate({"matrix": matrix, **figures, **rest})


class CorrectedRate(BaseModel):
    evaluator: EvaluatorRef
    status: Literal["no_audit", "too_few_labels", "ready"]
    explanation: str
    queue_id: UUID | None = None
    sampled_at: datetime | None = Field(None, description="The rates are of the subjects judged by then.")
    raw: Figure | None = Field(None, description="The share that the evaluator passed.")
    corrected: Figure | None = Field(
        None, description="The share that people would pass. Its count is the labels."
    )
    labels: int = 0
    awaiting: int = Field(0, description="Sampled, and still open or disputed.")
    left_out: int = Field(0, description="Settled or closed with no blind verdict.")
    width: float = Field(description="The interval's width that `more_labels` aims at.")
    more_labels: int | None = Field(None, description="About how many. Null if it cannot be told or reached.")
