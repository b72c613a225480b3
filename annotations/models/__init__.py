from annotations.models.judgments import Answer, Judgment
from annotations.models.queues import Assignment, Queue, QueueItem, Task
from annotations.models.rubrics import RubricVersion

__all__ = ["Answer", "Assignment", "Judgment", "Queue", "QueueItem", "RubricVersion", "Task"]
