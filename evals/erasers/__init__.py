from evals.erasers import datasets, decisions, experiments, gates

__all__ = ["datasets", "decisions", "experiments", "gates"]
