from evals.datasets import queries as datasets
from evals.experiments import queries as experiments
from evals.gates import queries as gates
from evals.gates import series
from evals.queries import backfills, budgets, evaluators, jobs, judge, policy, results, sampling

__all__ = [
    "backfills",
    "budgets",
    "datasets",
    "evaluators",
    "experiments",
    "gates",
    "jobs",
    "judge",
    "policy",
    "results",
    "sampling",
    "series",
]
