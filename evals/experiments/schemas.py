"""What the experiment operations answer."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, Field

from evals.backfills.queries import BackfillView
from evals.datasets.versions import DatasetRef
from evals.evaluators.schemas import EvaluatorRef
from portal.stats.intervals import Interval

Change = Literal["regressed", "crashed", "missing", "improved", "same"]
Ranking = Literal["better", "worse", "could_be_chance", "more_crashes", "not_enough_evidence", "no_pairs"]
# Null only in a stored receipt that was written without it.
Count = int | None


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
    passed: int = Field(description="Trials that ran to their end and scored 1.")
    failed: Count = Field(None, description="Trials that scored less, crashed or never answered.")
    no_verdict: Count = Field(None, description="The other trials, and cases with no trial.")
    crashed: Count = Field(None, description="Trials in which the agent crashed or never answered.")
    missing: int = Field(description="Trials with no score, and cases with no trial. None counts as zero.")
    why_missing: list[Missing]
    stale: int = Field(description="Scored runs that have gained spans since.")
    mean: float | None = Field(description="Over the scored trials. Read it with `crashed` and `missing`.")
    interval: Interval | None = Field(description="95%, clustered by case.")
    pass_hat_k: dict[str, float] = Field(
        description="By k, the chance that k trials of a case all pass, over the trials with a verdict."
    )


class Amount(BaseModel):
    """Over the trials that ran to their end, where it is known."""

    known: int
    unknown: int
    left_out: Count = Field(None, description="Trials that crashed, were invalid or did not finish.")
    mean: float | None
    median: float | None
    p95: float | None
    total: float | None = Field(description="Null unless it is known for every trial.")


class Usage(BaseModel):
    cost_usd: Amount = Field(description="Of the agent's runs, not of scoring them.")
    costs_from_prices: int = Field(description="Costs that were worked out from tokens and prices.")
    total_tokens: Amount
    latency_ms: Amount


class VariantView(Usage):
    name: str
    filter: dict[str, Any] | None = Field(description="Null if its runs were given by id.")
    case_attribute: str | None
    trials: int = Field(description="Its bound runs.")
    crashed: Count = Field(None, description="Trials in which the agent crashed or never answered.")
    unfinished: Count = Field(None, description="Trials that were invalid, cut short or never played.")
    cases_finished: Count = Field(None, description="Cases with a trial that ran to its end.")
    runs_without_case: int = Field(description="Runs that matched the filter and named no case.")
    runs_outside_dataset: int = Field(description="Runs whose case the dataset lacks.")
    metrics: list[MetricView]
    baseline_on_its_cases: Usage | None = Field(
        None,
        description="The baseline's usage on the cases that this one finished, if it finished others too.",
    )


class Comparison(BaseModel):
    """A variant minus the baseline, over the cases with a score on both sides. A crash counts as 0."""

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
    verdict: Ranking
    reason: str | None = Field(
        None, description="For more_crashes and not_enough_evidence: why, and what to do."
    )
    crashed: Count = None
    no_verdict: Count = None
    baseline_crashed: Count = None
    baseline_no_verdict: Count = None


class ExperimentSummary(BaseModel):
    experiment_id: str
    description: str
    status: Literal["running", "done"]
    incomplete: bool = Field(False, description="Whether a judge failed on some runs, or some were refused.")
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
    backfills: list[BackfillView] = Field([], description="One an evaluator, with why any run is unscored.")
    variants: list[VariantView]
    comparisons: list[Comparison] = Field(description="Empty while it is running.")


class BindingView(BaseModel):
    variant: str
    case_id: str
    run_id: str
    run_revision: int = Field(description="When it was bound.")
    valid: bool
    crashed: bool
    unfinished: str | None = Field(description="Why it was not seen to its end.")
    latency_ms: float | None
    total_tokens: int | None
    cost_usd: float | None
    cost_source: Literal["recorded", "price"] | None
    proof_url: str


class TrialView(BaseModel):
    run_id: str
    value: float | None
    why_missing: str | None
    crashed: bool


class Cell(BaseModel):
    variant: str
    mean: float | None
    crashed: int
    no_verdict: int = Field(description="With the trials that left no run.")
    trials: list[TrialView]


class CaseView(BaseModel):
    case_id: str
    change: Change | None = Field(description="Null when there is only one variant.")
    difference: float | None
    compared: str | None = Field(description="The variant that `change` is about.")
    variants: list[Cell]
    proof_url: str
