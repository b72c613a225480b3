"""The arguments and answers of the experiment operations."""

from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, Field, StringConstraints, model_validator

from evals.backfills.queries import BackfillView
from evals.datasets.schemas import DatasetRef
from evals.evaluators.schemas import EvaluatorId, EvaluatorRef
from portal.core.pagination import Paged
from portal.core.registry.arguments import Arguments, Name
from portal.runs.attributes import AttributeName, attribute_text
from portal.runs.filters import RunSelection, Text
from portal.stats.intervals import Interval

MAX_VARIANTS = 10
MAX_EVALUATORS = 10
MAX_TRIALS = 20_000
LONGEST_CASE_ID = 200

CaseChange = Literal["regressed", "crashed", "missing", "improved", "same"]
Ranking = Literal["better", "worse", "could_be_chance", "more_crashes", "not_enough_evidence", "no_pairs"]
# A count that was added later. It is null only in a receipt that an earlier release stored.
Count = int | None


def _as_case_id(given: Any) -> Any:
    return attribute_text(given) or given


ExperimentCaseId = Annotated[
    str, StringConstraints(min_length=1, max_length=LONGEST_CASE_ID), BeforeValidator(_as_case_id)
]


class BoundRun(Arguments):
    case_id: ExperimentCaseId
    run_id: Text


class NewVariant(Arguments):
    name: Name
    filter: RunSelection | None = Field(None, description="Its runs. An empty filter matches every run.")
    case_attribute: AttributeName | None = Field(None, description="In place of the experiment's.")
    runs: list[BoundRun] | None = Field(
        None, min_length=1, max_length=MAX_TRIALS, description="In place of a filter."
    )

    @model_validator(mode="after")
    def _refuse_runs_with_filter(self) -> Self:
        if self.runs and (self.filter is not None or self.case_attribute):
            raise ValueError("Give either runs, or a filter and a case_attribute.")
        return self


class ExperimentRef(Arguments):
    experiment_id: EvaluatorId = Field(description="The experiment's name.")


class NewExperiment(ExperimentRef):
    description: str = Field("", max_length=2000)
    dataset: DatasetRef | None = None
    case_attribute: AttributeName | None = Field(
        None, description="The run attribute that names a run's case. With no dataset, its values become one."
    )
    variants: list[NewVariant] = Field(
        min_length=1,
        max_length=MAX_VARIANTS,
        description="Each is {name, filter} or {name, runs: [{case_id, run_id}]}. The first is the baseline.",
    )
    evaluators: list[EvaluatorRef] = Field(
        min_length=1, max_length=MAX_EVALUATORS, description="Each is {evaluator_id, version}."
    )
    # Left out when false, so that idempotency keys stored before this field existed still match.
    rescore: bool = Field(
        False,
        description="Whether runs with a stale result are scored again.",
        exclude_if=lambda rescore: not rescore,
    )

    @model_validator(mode="after")
    def _refuse_incomplete_or_repeated(self) -> Self:
        if not self.dataset and not self.case_attribute:
            raise ValueError("Give a dataset, or a case_attribute whose values are the cases.")
        if len({variant.name for variant in self.variants}) < len(self.variants):
            raise ValueError("Two variants have the same name. Rename one.")
        if len(set(self.evaluators)) < len(self.evaluators):
            raise ValueError("An evaluator version is given twice. Remove one.")
        return self


class BindingQuery(ExperimentRef, Paged):
    variant: Name | None = None
    case_id: ExperimentCaseId | None = None


class ExperimentCaseQuery(ExperimentRef, Paged):
    evaluator: Text | None = Field(None, description="As EVALUATOR_ID@VERSION. By default, the first.")
    variant: Name | None = Field(
        None, description="The one to compare with the baseline. By default, each case's worst."
    )


class MissingScores(BaseModel):
    code: str
    reason: str
    count: int


class VariantMetric(BaseModel):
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
    why_missing: list[MissingScores]
    stale: int = Field(description="Scored runs that have gained spans since.")
    mean: float | None = Field(description="Over the scored trials. Read it with `crashed` and `missing`.")
    interval: Interval | None = Field(description="95%, clustered by case.")
    pass_hat_k: dict[str, float] = Field(
        description="By k, the chance that k trials of a case all pass, over the trials with a verdict."
    )


class AmountSummary(BaseModel):
    """Cost, tokens or latency, over the trials that ran to their end and recorded it."""

    known: int
    unknown: int
    left_out: Count = Field(None, description="Trials that crashed, were invalid or did not finish.")
    mean: float | None
    median: float | None
    p95: float | None
    total: float | None = Field(description="Null unless it is known for every trial.")


class VariantUsage(BaseModel):
    cost_usd: AmountSummary = Field(description="Of the agent's runs, not of scoring them.")
    costs_from_prices: int = Field(description="Costs that were worked out from tokens and prices.")
    total_tokens: AmountSummary
    latency_ms: AmountSummary


class VariantView(VariantUsage):
    name: str
    filter: dict[str, Any] | None = Field(description="Null if its runs were given by id.")
    case_attribute: str | None
    trials: int = Field(description="Its bound runs.")
    crashed: Count = Field(None, description="Trials in which the agent crashed or never answered.")
    unfinished: Count = Field(None, description="Trials that were invalid, cut short or never played.")
    unsealed: Count = Field(None, description="Trials whose agent could reach any address unseen.")
    cases_finished: Count = Field(None, description="Cases with a trial that ran to its end.")
    runs_without_case: int = Field(description="Runs that matched the filter and named no case.")
    runs_outside_dataset: int = Field(description="Runs whose case the dataset lacks.")
    metrics: list[VariantMetric]
    baseline_on_its_cases: VariantUsage | None = Field(
        None,
        description="The baseline's usage on the cases that this one finished, if it finished others too.",
    )


class VariantComparison(BaseModel):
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


class ExperimentProgress(BaseModel):
    """Counts of evaluations, where one evaluation is one run under one evaluator."""

    total: int
    finished: int
    reused: int


class ExperimentReport(ExperimentSummary):
    content_hash: str = Field(description="Of the dataset version.")
    case_attribute: str | None
    progress: ExperimentProgress
    backfills: list[BackfillView] = Field(
        [], description="One for each evaluator, with why runs are unscored."
    )
    variants: list[VariantView]
    comparisons: list[VariantComparison] = Field(description="Empty while it is running.")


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


class ExperimentTrialView(BaseModel):
    run_id: str
    value: float | None
    why_missing: str | None
    crashed: bool
    # For pages, which tell “Not scored” from “No verdict”.
    not_scored: bool = Field(False, exclude=True)


class VariantCell(BaseModel):
    variant: str
    mean: float | None
    crashed: int
    no_verdict: int = Field(description="Includes the trials that left no run.")
    trials: list[ExperimentTrialView]


class ExperimentCaseView(BaseModel):
    case_id: str
    change: CaseChange | None = Field(description="Null when there is only one variant.")
    difference: float | None
    compared: str | None = Field(description="The variant that `change` is about.")
    variants: list[VariantCell]
    proof_url: str
