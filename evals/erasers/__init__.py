from evals.erasers import datasets, decisions, filters, results

__all__ = ["datasets", "decisions", "filters", "results"]
