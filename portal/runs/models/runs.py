from dataclasses import fields
from datetime import timedelta
from typing import Any, Self

from django.db import models
from django.utils import timezone

from portal.core.models import Project, ProjectOwned
from portal.traces.run import RunStatus, RunSummary, ThreadKeys

# Ends every name in `tool_list` and starts the list, so that one name is never found inside another.
TOOL_SEPARATOR = "\x1f"

# How long after its start a run's root span is still expected. Some roots live in another service for good.
ROOT_PATIENCE = timedelta(minutes=15)

_RESHAPED = {"status", "occurred_at", "tool_names", "thread"}
_SAME_IN_ROW_AND_SUMMARY = [field.name for field in fields(RunSummary) if field.name not in _RESHAPED]


class StoredRun(ProjectOwned):
    """One row a run, rebuilt from all of its fragments whenever one is added."""

    run_id = models.CharField(max_length=200)
    # The number of fragments. Evidence names the revision that it saw.
    revision = models.PositiveIntegerField(default=1)
    # How many of those added nothing but feedback.
    feedback_revisions = models.PositiveIntegerField(default=0, db_default=0)
    # Identifies each stored span, so that a repeat is dropped without reading a fragment.
    span_keys = models.BinaryField()
    span_bytes = models.BigIntegerField()
    grew_at = models.DateTimeField(default=timezone.now)

    # Numbers the runs in the order in which they stopped growing. Null again when one grows.
    settled_batch = models.BigIntegerField(null=True)

    # When it happened or, if no span says, when it arrived: lists need a time to sort by.
    occurred_at = models.DateTimeField()
    time_recorded = models.BooleanField()
    name = models.TextField(null=True)
    session_id = models.TextField(null=True)
    user_id = models.TextField(null=True)
    status = models.CharField(max_length=40)
    duration_ms = models.FloatField(null=True)
    has_root = models.BooleanField()
    span_count = models.PositiveIntegerField()
    model_calls = models.PositiveIntegerField()
    error_steps = models.PositiveIntegerField()
    input_tokens = models.BigIntegerField(null=True)
    output_tokens = models.BigIntegerField(null=True)
    sentiment = models.CharField(max_length=10, null=True)

    conversation_id = models.CharField(max_length=200)
    thread_family = models.BigIntegerField(null=True)
    thread_history = models.BigIntegerField(null=True)
    thread_transcript = models.BigIntegerField(null=True)

    # Set for a trial of that replay, which is no part of production.
    replay_id = models.UUIDField(null=True)
    # Set on a tombstone: its content is gone, and it takes no more spans.
    erased_at = models.DateTimeField(null=True)

    tool_list = models.TextField(null=True)
    attributes = models.JSONField()
    input = models.TextField(null=True)
    output = models.TextField(null=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "run_id"], name="one_row_a_run")]
        indexes = [
            models.Index(fields=["project", "occurred_at", "id"], name="runs_in_order"),
            models.Index(fields=["project", "conversation_id", "occurred_at"], name="runs_by_conversation"),
            models.Index(fields=["project", "settled_batch", "grew_at"], name="runs_as_they_settled"),
            models.Index(fields=["project", "thread_family"], name="runs_by_thread"),
            models.Index(
                fields=["project", "thread_family"],
                condition=models.Q(session_id=None, thread_history__isnull=False),
                name="runs_to_stitch",
            ),
            models.Index(
                fields=["replay_id"], condition=models.Q(replay_id__isnull=False), name="runs_by_replay"
            ),
        ]

    @classmethod
    def production(cls, project: Project) -> models.QuerySet[Self]:
        return cls.of(project).filter(replay_id=None)

    @property
    def tool_names(self) -> list[str] | None:
        return None if self.tool_list is None else self.tool_list.split(TOOL_SEPARATOR)[1:-1]

    @property
    def thread(self) -> ThreadKeys | None:
        if self.thread_family is None:
            return None
        return ThreadKeys(
            family=self.thread_family, history=self.thread_history, transcript=self.thread_transcript
        )

    @property
    def failed(self) -> bool:
        return self.status == RunStatus.FAILED

    @property
    def in_flight(self) -> bool:
        return not self.has_root and min(self.occurred_at, self.grew_at) > timezone.now() - ROOT_PATIENCE

    def summary(self) -> RunSummary:
        return RunSummary(
            status=RunStatus(self.status),
            occurred_at=self.occurred_at if self.time_recorded else None,
            tool_names=self.tool_names,
            thread=self.thread,
            **{name: getattr(self, name) for name in _SAME_IN_ROW_AND_SUMMARY},
        )

    @staticmethod
    def columns_for(summary: RunSummary) -> dict[str, Any]:
        names, thread = summary.tool_names, summary.thread
        cleaned = ["", *(name.replace(TOOL_SEPARATOR, " ") for name in names or ()), ""]
        return {name: getattr(summary, name) for name in _SAME_IN_ROW_AND_SUMMARY} | {
            "status": summary.status.value,
            "occurred_at": summary.occurred_at or timezone.now(),
            "time_recorded": summary.occurred_at is not None,
            "tool_list": None if names is None else TOOL_SEPARATOR.join(cleaned),
            "thread_family": thread and thread.family,
            "thread_history": thread and thread.history,
            "thread_transcript": thread and thread.transcript,
        }


class StoredFragment(models.Model):
    """The spans of one run that one request added, as they were sent. See `codec`."""

    run = models.ForeignKey(StoredRun, on_delete=models.CASCADE, related_name="fragments", db_index=False)
    revision = models.PositiveIntegerField()
    data = models.BinaryField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["run", "revision"], name="one_fragment_a_revision")]


class SearchEntry(models.Model):
    """A run's search terms, separated by spaces. Each database indexes them in its own way."""

    run = models.OneToOneField(StoredRun, on_delete=models.CASCADE, primary_key=True, related_name="+")
    terms = models.TextField()


class UnindexedRun(ProjectOwned):
    """Notes that a run grew since its search entry was written."""

    run = models.ForeignKey(StoredRun, on_delete=models.CASCADE, related_name="+")
    noted_at = models.DateTimeField(default=timezone.now)
