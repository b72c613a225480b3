from evals.models.backfills import Backfill, BackfillBatch
from evals.models.evaluators import EvaluatorVersion
from evals.models.results import Result, Unmeasurable

__all__ = ["Backfill", "BackfillBatch", "EvaluatorVersion", "Result", "Unmeasurable"]
