"""The models of every feature of this app, one module a feature."""

from evals.models.backfills import Backfill, BackfillBatch
from evals.models.budgets import Budget, ContentPolicy, ModelPrice, PaidAttempt, PaidDay
from evals.models.datasets import CaseEvidence, Dataset, DatasetItem, DatasetVersion, DraftCase
from evals.models.evaluators import EvaluatorVersion
from evals.models.experiments import Binding, Experiment, Variant
from evals.models.gates import GateDecision, GateVersion
from evals.models.results import Replacement, Result, Unmeasurable
from evals.models.sampling import Allowance, AllowanceUse, Job, SamplingRule

__all__ = [
    "Allowance",
    "AllowanceUse",
    "Backfill",
    "BackfillBatch",
    "Binding",
    "Budget",
    "CaseEvidence",
    "ContentPolicy",
    "Dataset",
    "DatasetItem",
    "DatasetVersion",
    "DraftCase",
    "EvaluatorVersion",
    "Experiment",
    "GateDecision",
    "GateVersion",
    "Job",
    "ModelPrice",
    "PaidAttempt",
    "PaidDay",
    "Replacement",
    "Result",
    "SamplingRule",
    "Unmeasurable",
    "Variant",
]
