"""Rubrics, queues with their items and assignments, and people's judgments."""

import uuid
from functools import cached_property

from django.db import models
from django.utils import timezone

from annotations.rubrics.schemas import RubricQuestion
from evals.models import EvaluatorVersion
from portal.core.models import AppendOnly, ProjectOwned, User
from portal.runs.models import StoredRun


class RubricVersion(AppendOnly):
    rubric_id = models.CharField(max_length=64)
    version = models.PositiveIntegerField()
    name = models.CharField(max_length=120)
    instructions = models.TextField(blank=True)
    questions = models.JSONField()
    failure_tags = models.JSONField()
    created_by = models.CharField(max_length=254)
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["project", "rubric_id", "version"], name="one_row_a_rubric_version"
            )
        ]

    def __str__(self) -> str:
        return f"{self.name}, version {self.version}"

    @property
    def ref(self) -> dict[str, str | int]:
        return {"rubric_id": self.rubric_id, "version": self.version}

    @cached_property
    def parsed_questions(self) -> list[RubricQuestion]:
        return [RubricQuestion.model_validate(each) for each in self.questions]


class Task(models.TextChoices):
    REVIEW = "review"
    ADJUDICATE = "adjudicate"


class Queue(ProjectOwned):
    queue_id = models.UUIDField(default=uuid.uuid4, unique=True)
    name = models.CharField(max_length=120)
    rubric = models.ForeignKey(RubricVersion, on_delete=models.PROTECT, related_name="+", db_index=False)
    subject_kind = models.CharField(max_length=40)
    reviewers_per_item = models.PositiveSmallIntegerField()
    # Lists of email addresses. If empty, every reviewer and admin reviews, and every admin adjudicates.
    reviewers = models.JSONField()
    adjudicators = models.JSONField()
    blind = models.BooleanField()
    # Matching runs keep being added, while fewer than `standing_limit` items are open.
    standing_filter = models.JSONField(null=True)
    standing_limit = models.PositiveIntegerField(null=True)
    filled_at = models.DateTimeField(default=timezone.now)
    # Set for an audit. Its items are a random sample of this version's results in `window`, of those
    # whose primary key is at most `last_result`.
    audited = models.ForeignKey(
        EvaluatorVersion, on_delete=models.PROTECT, null=True, related_name="+", db_index=False
    )
    last_result = models.BigIntegerField(null=True)
    # Holds `from` and `to`. It also holds `replay_id` if the audit is of trials and not of production.
    window = models.JSONField(default=dict)
    created_by = models.CharField(max_length=254)
    created_at = models.DateTimeField(default=timezone.now)
    closed_at = models.DateTimeField(null=True)

    class Meta:
        indexes = [models.Index(fields=["project", "id"], name="queues_in_order")]


class QueueItem(ProjectOwned):
    class Status(models.TextChoices):
        OPEN = "open"
        AGREED = "agreed"
        # Every reviewer said that they could not tell.
        UNCLEAR = "unclear"
        DISPUTED = "disputed"
        ADJUDICATED = "adjudicated"
        # Its run or conversation was erased before it was settled.
        ERASED = "erased"

    class Source(models.TextChoices):
        SELECTION = "selection"
        STANDING = "standing"
        RANDOM = "random"
        DISAGREEMENT = "disagreement"

    UNSETTLED = (Status.OPEN, Status.DISPUTED)

    item_id = models.UUIDField(default=uuid.uuid4, unique=True)
    queue = models.ForeignKey(Queue, on_delete=models.PROTECT, related_name="+", db_index=False)
    subject_kind = models.CharField(max_length=40)
    subject_ref = models.CharField(max_length=200)
    # The run, or one run of the conversation. It still finds a conversation that late spans have renamed.
    run = models.ForeignKey(StoredRun, on_delete=models.PROTECT, related_name="+")
    source = models.CharField(max_length=16, choices=Source)
    status = models.CharField(max_length=16, choices=Status, default=Status.OPEN)
    # Overrides the queue's `reviewers_per_item` for a stranded item that was settled with fewer labels.
    reviewers_needed = models.PositiveSmallIntegerField(null=True)
    # The answers on which reviewers agree or an adjudicator has decided, by metric name.
    final = models.JSONField(default=dict)
    # The same, from only the judgments that were made with no sight of a score.
    blind_final = models.JSONField(default=dict)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["queue", "subject_ref"], name="one_item_a_subject")]
        indexes = [models.Index(fields=["queue", "status", "id"], name="items_by_status")]


class Assignment(ProjectOwned):
    class State(models.TextChoices):
        LEASED = "leased"
        SUBMITTED = "submitted"
        SKIPPED = "skipped"

    item = models.ForeignKey(QueueItem, on_delete=models.PROTECT, related_name="+", db_index=False)
    user = models.ForeignKey(User, on_delete=models.PROTECT, related_name="+", db_index=False)
    task = models.CharField(max_length=16, choices=Task)
    state = models.CharField(max_length=16, choices=State, default=State.LEASED)
    leased_until = models.DateTimeField()
    changed_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["item", "user", "task"], name="one_place_a_person")]
        indexes = [models.Index(fields=["user", "state"], name="assignments_of_a_person")]


class Sighting(ProjectOwned):
    """Records that a person was shown the scores or other people's labels of an item in a blind queue."""

    item = models.ForeignKey(QueueItem, on_delete=models.PROTECT, related_name="+", db_index=False)
    user = models.ForeignKey(User, on_delete=models.PROTECT, related_name="+", db_index=False)
    of_scores = models.BooleanField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["item", "user", "of_scores"], name="one_sighting")]


class Judgment(AppendOnly):
    """What one signed-in person said about a run or conversation. A change is a new row that replaces it."""

    judgment_id = models.UUIDField(default=uuid.uuid4, unique=True)
    user = models.ForeignKey(User, on_delete=models.PROTECT, related_name="+", db_index=False)
    channel = models.CharField(max_length=16)
    subject_kind = models.CharField(max_length=40)
    subject_ref = models.CharField(max_length=200)
    run = models.ForeignKey(StoredRun, on_delete=models.PROTECT, related_name="+")
    run_revisions = models.JSONField()
    # `item` and `rubric` are null for a judgment made outside a queue.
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
    # True for an undo, which takes back the judgment that it replaces and has no answers of its own.
    withdrawn = models.BooleanField(default=False)
    comment = models.TextField(blank=True)
    failure_tags = models.JSONField(default=list)
    # The step at which the run went wrong, with the keys run_id, position, name and span_id.
    step = models.JSONField(null=True)
    created_at = models.DateTimeField(default=timezone.now)

    CURRENT = models.Q(replaced_by=None, withdrawn=False)

    @property
    def values(self) -> dict[str, str | float]:
        """The answers that can agree or differ, by metric name. Free text is left out."""
        given = {answer.metric_name: answer.value for answer in self.answers.all()}
        return {name: value for name, value in given.items() if value is not None}


class Answer(AppendOnly):
    """A judgment's answer to one question. All its values are null after “cannot tell” or an undo."""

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
