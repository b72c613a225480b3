from evals.queries import backfills, budgets, evaluators, jobs, policy, results, sampling

__all__ = ["backfills", "budgets", "evaluators", "jobs", "policy", "results", "sampling"]
