from evals.datasets import operations as datasets
from evals.gates import operations as gates
from evals.operations import backfills, budgets, evaluate, evaluators, policy, sampling, starters

__all__ = [
    "backfills",
    "budgets",
    "datasets",
    "evaluate",
    "evaluators",
    "gates",
    "policy",
    "sampling",
    "starters",
]
