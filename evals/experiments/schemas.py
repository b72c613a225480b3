"""What the experiment operations answer."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, Field

from evals.datasets.versions import DatasetRef
from evals.schemas.evaluators import EvaluatorRef
from portal.stats.intervals import Interval

Change = Literal["regressed", "missing", "improved", "same"]


class Missing(BaseModel):
    code: str
    reason: str
    count: int


class MetricView(BaseModel):
    evaluator: EvaluatorRef
    metric_name: str
    cases: int = Field(description="The dataset's cases.")
    cases_scored: int = Field(description="Cases with at least one score.")
    scored: int = Field(description="Trials with a score.")
    passed: int = Field(description="Trials that scored 1.")
    missing: int = Field(description="Trials with no score, and cases with no trial. None counts as zero.")
    why_missing: list[Missing]
    stale: int = Field(description="Scored runs that have gained spans since.")
    mean: float | None = Field(description="Over the scored trials.")
    interval: Interval | None = Field(description="95%, clustered by case.")
    pass_hat_k: dict[str, float] = Field(
        description="By k, the chance that k trials of a case all score 1, over the cases with a score."
    )


class Amount(BaseModel):
    """Over the valid trials for which it is known."""

    known: int
    unknown: int
    mean: float | None
    median: float | None
    p95: float | None
    total: float | None = Field(description="Null unless it is known for every trial.")


class VariantView(BaseModel):
    name: str
    filter: dict[str, Any] | None = Field(description="Null if its runs were given by id.")
    case_attribute: str | None
    trials: int
    runs_without_case: int = Field(description="Runs that matched the filter and named no case.")
    runs_outside_dataset: int = Field(description="Runs whose case the dataset lacks.")
    metrics: list[MetricView]
    cost_usd: Amount = Field(description="Of the agent's runs, not of scoring them.")
    costs_from_prices: int = Field(description="Costs that were worked out from tokens and prices.")
    total_tokens: Amount
    latency_ms: Amount


class Comparison(BaseModel):
    """A variant minus the baseline, over the cases with a score on both sides."""

    baseline: str
    variant: str
    evaluator: EvaluatorRef
    cases: int
    unpaired: int = Field(description="Cases with a score on one side only.")
    regressed: int
    improved: int
    difference: float | None = Field(description="The mean of the differences of case means.")
    interval: Interval | None = Field(description="95% bootstrap. Null for under 10 cases, or equal ones.")
    test: Literal["mcnemar_mid_p", "sign_flip"] | None
    p_value: float | None
    verdict: Literal["better", "worse", "could_be_chance", "no_pairs"]


class ExperimentSummary(BaseModel):
    experiment_id: str
    description: str
    status: Literal["running", "done"]
    dataset: DatasetRef
    cases: int
    variant_names: list[str]
    evaluators: list[EvaluatorRef]
    origin: str
    requested_by: str
    created_at: datetime
    proof_url: str


class Progress(BaseModel):
    """In evaluations: one for each run and evaluator."""

    total: int
    finished: int
    reused: int


class Report(ExperimentSummary):
    content_hash: str = Field(description="Of the dataset version.")
    case_attribute: str | None
    progress: Progress
    variants: list[VariantView]
    comparisons: list[Comparison] = Field(description="Empty while it is running.")


class BindingView(BaseModel):
    variant: str
    case_id: str
    run_id: str
    run_revision: int = Field(description="When it was bound.")
    valid: bool
    latency_ms: float | None
    total_tokens: int | None
    cost_usd: float | None
    cost_source: Literal["recorded", "price"] | None
    proof_url: str


class TrialView(BaseModel):
    run_id: str
    value: float | None
    why_missing: str | None


class Cell(BaseModel):
    variant: str
    mean: float | None
    trials: list[TrialView]


class CaseView(BaseModel):
    case_id: str
    change: Change | None = Field(description="Null when there is only one variant.")
    difference: float | None
    compared: str | None = Field(description="The variant that `change` is about.")
    variants: list[Cell]
    proof_url: str
