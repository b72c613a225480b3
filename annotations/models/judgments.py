import uuid

from django.db import models
from django.utils import timezone

from annotations.models.queues import QueueItem, Task
from annotations.models.rubrics import RubricVersion
from portal.core.models import AppendOnly, User
from portal.runs.models import StoredRun


class Judgment(AppendOnly):
    """What one signed-in person said about one subject. A change is a new row that replaces this one."""

    judgment_id = models.UUIDField(default=uuid.uuid4, unique=True)
    user = models.ForeignKey(User, on_delete=models.PROTECT, related_name="+", db_index=False)
    channel = models.CharField(max_length=16)
    subject_kind = models.CharField(max_length=40)
    subject_ref = models.CharField(max_length=200)
    run = models.ForeignKey(StoredRun, on_delete=models.PROTECT, related_name="+")
    run_revisions = models.JSONField()
    # Both null for a judgment made outside a queue.
    item = models.ForeignKey(QueueItem, on_delete=models.PROTECT, null=True, related_name="+")
    rubric = models.ForeignKey(
        RubricVersion, on_delete=models.PROTECT, null=True, related_name="+", db_index=False
    )
    task = models.CharField(max_length=16, choices=Task, default=Task.REVIEW)
    revision = models.PositiveIntegerField(default=1)
    replaces = models.OneToOneField("self", on_delete=models.PROTECT, null=True, related_name="replaced_by")
    # Whether the person could see evaluators' scores, and other people's labels.
    saw_scores = models.BooleanField()
    saw_labels = models.BooleanField()
    cannot_tell = models.BooleanField(default=False)
    # An undo: it takes back the one before and says nothing itself.
    withdrawn = models.BooleanField(default=False)
    comment = models.TextField(blank=True)
    failure_tags = models.JSONField(default=list)
    # Where it went wrong: run_id, position, name and span_id.
    step = models.JSONField(null=True)
    created_at = models.DateTimeField(default=timezone.now)

    CURRENT = models.Q(replaced_by=None, withdrawn=False)

    @property
    def values(self) -> dict[str, str | float]:
        """Its answers that can agree or differ, by metric name."""
        given = {answer.metric_name: answer.value for answer in self.answers.all()}
        return {name: value for name, value in given.items() if value is not None}


class Answer(AppendOnly):
    """All its values are null when the person could not tell, or withdrew."""

    judgment = models.ForeignKey(Judgment, on_delete=models.PROTECT, related_name="answers")
    metric_name = models.CharField(max_length=120)
    numeric_value = models.FloatField(null=True)
    label = models.CharField(max_length=120, null=True)
    text = models.TextField(null=True)

    class Meta:
        indexes = [
            models.Index(fields=["project", "id"], name="answers_in_order"),
            models.Index(fields=["project", "metric_name"], name="answers_by_metric"),
        ]

    @property
    def value(self) -> str | float | None:
        return self.label if self.label is not None else self.numeric_value
