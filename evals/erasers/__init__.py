from evals.erasers import datasets, decisions, experiments, filters, gates, namesakes

__all__ = ["datasets", "decisions", "experiments", "filters", "gates", "namesakes"]
