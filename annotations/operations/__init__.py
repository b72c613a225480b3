from annotations.operations import annotate, audits, datasets, queues, reviewing, rubrics

__all__ = ["annotate", "audits", "datasets", "queues", "reviewing", "rubrics"]
