from evals.datasets import queries as datasets
from evals.gates import queries as gates
from evals.gates import series
from evals.queries import backfills, budgets, evaluators, jobs, policy, results, sampling

__all__ = [
    "backfills",
    "budgets",
    "datasets",
    "evaluators",
    "gates",
    "jobs",
    "policy",
    "results",
    "sampling",
    "series",
]
