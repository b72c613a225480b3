from evals.operations import backfills, evaluate, evaluators, starters

__all__ = ["backfills", "evaluate", "evaluators", "starters"]
