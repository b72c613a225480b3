from evals.operations import backfills, budgets, evaluate, evaluators, policy, sampling, starters

__all__ = ["backfills", "budgets", "evaluate", "evaluators", "policy", "sampling", "starters"]
