from evals.tasks import attempts, backfills, sampling

__all__ = ["attempts", "backfills", "sampling"]
