from annotations.queries import agreement, calibration, corrected, judgments, queues, rubrics

__all__ = ["agreement", "calibration", "corrected", "judgments", "queues", "rubrics"]
