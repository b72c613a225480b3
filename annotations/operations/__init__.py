from annotations.operations import annotate, audits, queues, reviewing, rubrics

__all__ = ["annotate", "audits", "queues", "reviewing", "rubrics"]
