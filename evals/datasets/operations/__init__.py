from evals.datasets.operations import adding, editing, freezing, importing

__all__ = ["adding", "editing", "freezing", "importing"]
