from evals import tallies
from evals.experiments import costing
from evals.tasks import attempts, backfills, sampling

__all__ = ["attempts", "backfills", "costing", "sampling", "tallies"]
