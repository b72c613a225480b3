"""The tables of runs, their search entries, their erasures and their tallies."""

import uuid
from dataclasses import fields
from datetime import datetime, timedelta
from typing import Any, Self

from django.db import models
from django.utils import timezone

from portal.core.models import Project, ProjectOwned
from portal.traces.run import RunStatus, RunSummary, ThreadKeys

# Stands before and after every name in `tool_list`, so that one name is never found inside another.
TOOL_SEPARATOR = "\x1f"

# How long after a run starts its root span is still expected. Some never come, because the root belongs to
# another service.
ROOT_SPAN_TIMEOUT = timedelta(minutes=15)

_RESHAPED = {"status", "occurred_at", "tool_names", "thread"}
_SAME_IN_ROW_AND_SUMMARY = [field.name for field in fields(RunSummary) if field.name not in _RESHAPED]


class StoredRun(ProjectOwned):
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

    # When the run happened or, if no span says, when it arrived, since lists need a time to sort by.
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
    # Hashes of its messages, which place a run that has no session id in a conversation. See `ThreadKeys`.
    thread_family = models.BigIntegerField(null=True)
    thread_history = models.BigIntegerField(null=True)
    thread_transcript = models.BigIntegerField(null=True)

    # Set if the run is a trial of that replay. A trial is not production.
    replay_id = models.UUIDField(null=True)
    # Set on a tombstone: its content is gone, and it takes no more spans.
    erased_at = models.DateTimeField(null=True)

    tool_list = models.TextField(null=True)
    unrecorded_calls = models.JSONField(null=True)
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
        """Whether the root span is missing and may still arrive."""
        return not self.has_root and min(self.occurred_at, self.grew_at) > timezone.now() - ROOT_SPAN_TIMEOUT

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
    """The spans that one request added to a run, as they were sent. `storage` has the format."""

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
    """Marks a run that has grown since its search entry was written."""

    run = models.ForeignKey(StoredRun, on_delete=models.CASCADE, related_name="+")
    noted_at = models.DateTimeField(default=timezone.now)


class Erasure(ProjectOwned):
    """One request to erase, and its progress. It never holds the id that it was asked to erase."""

    class Kind(models.TextChoices):
        RUN = "run"
        CONVERSATION = "conversation"
        USER = "user"

    erasure_id = models.UUIDField(default=uuid.uuid4, unique=True)
    kind = models.CharField(max_length=16, choices=Kind)
    # A keyed hash of that id, so that someone who has the id can find the request.
    fingerprint = models.CharField(max_length=32)
    reason = models.CharField(max_length=200)
    requested_by = models.CharField(max_length=254)
    created_at = models.DateTimeField(default=timezone.now)

    # The places that it has finished, and the last row that it has read in the next one.
    searched = models.JSONField(default=list)
    cursor = models.BigIntegerField(default=0)
    # The number of rows erased in each place.
    counts = models.JSONField(default=dict)
    finished_at = models.DateTimeField(null=True)

    class Meta:
        indexes = [
            models.Index(fields=["project", "id"], name="erasures_in_order"),
            models.Index(fields=["id"], condition=models.Q(finished_at=None), name="unfinished_erasures"),
        ]

    @property
    def notice(self) -> str:
        return f"Erased on request on {self.created_at:%Y-%m-%d at %H:%M} UTC. Reason: {self.reason}"


class ErasureTarget(models.Model):
    """An id that an erasure looks for. These are deleted before it finishes."""

    erasure = models.ForeignKey(Erasure, on_delete=models.CASCADE, related_name="targets", db_index=False)
    kind = models.CharField(max_length=16)
    name = models.TextField()
    # True for a run that has yet to become a tombstone.
    waiting = models.BooleanField(default=False)

    class Meta:
        indexes = [models.Index(fields=["erasure", "waiting"], name="targets_by_erasure")]


class Tombstone(models.Model):
    """What is remembered about an erased run. If it has no erasure, the run expired under retention."""

    run = models.OneToOneField(StoredRun, on_delete=models.CASCADE, primary_key=True, related_name="+")
    erasure = models.ForeignKey(Erasure, on_delete=models.PROTECT, null=True, related_name="+")
    # The agent never answered, which a gate must still know.
    unanswered = models.BooleanField(default=False)
    # Its trace left it open whether the agent worked, so its pass must not count once that trace is gone.
    unfinished = models.BooleanField(default=False)
    # A keyed hash of an expired run's user id, so that erasing that user still finds the notes on it.
    user_fingerprint = models.CharField(max_length=32, null=True)

    @classmethod
    def on_request(cls, run: str = "") -> models.Q:
        """The condition that a run was erased on request. `run` is the lookup path to it, such as `run__`."""
        requested = cls.objects.filter(run=models.OuterRef(f"{run}pk"), erasure__isnull=False)
        # The first test is cheap, and rules out nearly every run before the subquery.
        return models.Q(**{f"{run}erased_at__isnull": False}) & models.Q(models.Exists(requested))

    @classmethod
    def by_retention(cls) -> models.Q:
        return models.Q(models.Exists(cls.objects.filter(run=models.OuterRef("pk"), erasure=None)))

    @classmethod
    def of_retention(cls, project: Project) -> models.QuerySet[Self]:
        return cls.objects.filter(run__project=project, erasure=None)


class ExpiredRuns(ProjectOwned):
    """Counts runs of one hour that retention deleted with no tombstone, so that a gate knows of them."""

    first_occurred_at = models.DateTimeField()
    last_occurred_at = models.DateTimeField()
    # Whether they ended in an error, or the agent never answered.
    failed = models.BooleanField()
    runs = models.PositiveIntegerField()

    class Meta:
        indexes = [models.Index(fields=["project", "last_occurred_at"], name="expired_runs_in_order")]

    @classmethod
    def overlapping(
        cls, project: Project, start: datetime | None, end: datetime | None
    ) -> models.QuerySet[Self]:
        bounds = {"last_occurred_at__gte": start, "first_occurred_at__lt": end}
        return cls.of(project).filter(**{lookup: time for lookup, time in bounds.items() if time})


class Retention(ProjectOwned):
    """How long a project keeps its runs. A project with no such row keeps them for good."""

    days = models.PositiveIntegerField()
    erase_notes = models.BooleanField(default=False)
    # When the next pass is due. It stays in the past until a pass finds nothing left to expire.
    due_at = models.DateTimeField(default=timezone.now)
    caught_up_at = models.DateTimeField(null=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project"], name="one_retention_a_project")]


class TallyNote(ProjectOwned):
    """Written by a trigger: this conversation, or this run's, has changed since it was tallied."""

    # It has no constraint, because checking one would lock the project's row for each note.
    project = models.ForeignKey(
        Project, on_delete=models.DO_NOTHING, related_name="+", db_index=False, db_constraint=False
    )
    conversation_id = models.CharField(max_length=200, null=True)
    run_pk = models.BigIntegerField(null=True)


class TalliedConversation(ProjectOwned):
    """A conversation's share of the stored sums."""

    conversation_id = models.CharField(max_length=200)
    share_json = models.TextField()

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["project", "conversation_id"], name="one_share_a_conversation")
        ]


class TallyBucket(ProjectOwned):
    """The sums of one hour or one day, or those of all time."""

    # 1, 24, or 0 for all time.
    hours = models.PositiveSmallIntegerField()
    # Which hour or day it is, counted from 1970.
    number = models.IntegerField()
    sums_json = models.TextField()
    # Used only in the row for all time, where it rises with every change to the project's sums.
    revision = models.BigIntegerField(default=0)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["project", "hours", "number"], name="one_row_a_bucket")
        ]
