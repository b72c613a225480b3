from evals.models.backfills import Backfill, BackfillBatch
from evals.models.datasets import CaseEvidence, Dataset, DatasetItem, DatasetVersion, DraftCase
from evals.models.evaluators import EvaluatorVersion
from evals.models.policy import ContentPolicy
from evals.models.results import Result, Unmeasurable
from evals.models.sampling import Allowance, AllowanceUse, Job, SamplingRule
from evals.models.spending import Budget, ModelPrice, PaidAttempt, PaidDay

__all__ = [
    "Allowance",
    "AllowanceUse",
    "Backfill",
    "BackfillBatch",
    "Budget",
    "CaseEvidence",
    "ContentPolicy",
    "Dataset",
    "DatasetItem",
    "DatasetVersion",
    "DraftCase",
    "EvaluatorVersion",
    "Job",
    "ModelPrice",
    "PaidAttempt",
    "PaidDay",
    "Result",
    "SamplingRule",
    "Unmeasurable",
]
