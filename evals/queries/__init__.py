from evals.queries import backfills, evaluators, results

__all__ = ["backfills", "evaluators", "results"]
