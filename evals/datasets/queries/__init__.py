from evals.datasets.queries import cases, datasets

__all__ = ["cases", "datasets"]
