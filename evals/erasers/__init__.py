from evals.erasers import datasets, decisions, experiments, filters, results

__all__ = ["datasets", "decisions", "experiments", "filters", "results"]
