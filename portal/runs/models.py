"""See `portal.runs.tallies`. All of this can be worked out again from the runs and their scores."""

import uuid
from dataclasses import fields
from datetime import datetime, timedelta
from typing import Any, Self
from urllib.parse import quote, urlencode

from django.db import models
from django.urls import reverse
from django.utils import timezone

from portal.core.models import Project, ProjectOwned
from portal.traces.run import RunStatus, RunSummary, ThreadKeys

# Ends every name in `tool_list` and starts the list, so that one name is never found inside another.
TOOL_SEPARATOR = "\x1f"

# How long after its start a run's root span is still expected. Some roots live in another service for good.
ROOT_SPAN_TIMEOUT = timedelta(minutes=15)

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


class Erasure(ProjectOwned):
    """One request, and how far it has come. It never holds the id that it was asked to erase."""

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

    # The places that it has been through, and the last row that it has seen of the next one.
    searched = models.JSONField(default=list)
    cursor = models.BigIntegerField(default=0)
    # By place, the rows erased so far.
    counts = models.JSONField(default=dict)
    finished_at = models.DateTimeField(null=True)

    class Meta:
        indexes = [
            models.Index(fields=["project", "id"], name="erasures_in_order"),
            models.Index(fields=["id"], condition=models.Q(finished_at=None), name="unfinished_erasures"),
        ]

    @property
    def notice(self) -> str:
        """What stands where the content was."""
        return f"Erased on request on {self.created_at:%Y-%m-%d at %H:%M} UTC. Reason: {self.reason}"


class ErasureTarget(models.Model):
    """An id that an erasure looks for. These are deleted before it finishes."""

    erasure = models.ForeignKey(Erasure, on_delete=models.CASCADE, related_name="targets", db_index=False)
    kind = models.CharField(max_length=16)
    name = models.TextField()
    # A run that is yet to become a tombstone.
    waiting = models.BooleanField(default=False)

    class Meta:
        indexes = [models.Index(fields=["erasure", "waiting"], name="targets_by_erasure")]


class Tombstone(models.Model):
    """Why a run was erased. With no erasure, retention did it."""

    run = models.OneToOneField(StoredRun, on_delete=models.CASCADE, primary_key=True, related_name="+")
    erasure = models.ForeignKey(Erasure, on_delete=models.PROTECT, null=True, related_name="+")
    # The agent never answered, which a gate must still know.
    unanswered = models.BooleanField(default=False)
    # Its trace left it open whether the agent worked, so its pass must not count once that trace is gone.
    unfinished = models.BooleanField(default=False)
    # Of an expired run's user, so that an erasure of that user still finds the notes that retention kept.
    user_fingerprint = models.CharField(max_length=32, null=True)

    @classmethod
    def on_request(cls, run: str = "") -> models.Q:
        """That the run which this path leads to, such as `run__`, was erased because somebody asked."""
        asked = cls.objects.filter(run=models.OuterRef(f"{run}pk"), erasure__isnull=False)
        # The first test spares nearly every run the second.
        return models.Q(**{f"{run}erased_at__isnull": False}) & models.Q(models.Exists(asked))

    @classmethod
    def by_retention(cls) -> models.Q:
        """That a run is a tombstone only because it expired."""
        return models.Q(models.Exists(cls.objects.filter(run=models.OuterRef("pk"), erasure=None)))

    @classmethod
    def of_retention(cls, project: Project) -> models.QuerySet[Self]:
        return cls.objects.filter(run__project=project, erasure=None)


class ExpiredRuns(ProjectOwned):
    """Counts runs of one hour that retention deleted with no tombstone, so that a gate knows of them."""

    first_occurred_at = models.DateTimeField()
    last_occurred_at = models.DateTimeField()
    # They ended in an error, or the agent never answered.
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
    """A project without one keeps its runs for good."""

    days = models.PositiveIntegerField()
    # Whether what people typed about a run goes with it.
    erase_notes = models.BooleanField(default=False)
    # It stays in the past until a pass has found nothing left.
    due_at = models.DateTimeField(default=timezone.now)
    caught_up_at = models.DateTimeField(null=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project"], name="one_retention_a_project")]


class TallyNote(ProjectOwned):
    """Written by triggers: this conversation, or that of this run, has changed since it was tallied."""

    # With no constraint, since checking one would lock the project's row for each note.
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
    # Counted from 1970.
    number = models.IntegerField()
    sums_json = models.TextField()
    # Of the row for all time: rises with every change to the project's sums.
    revision = models.BigIntegerField(default=0)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["project", "hours", "number"], name="one_row_a_bucket")
        ]


def run_path(project: Project, run_id: str) -> str:
    return f"{reverse('admin:runs', args=[project.slug])}{quote(run_id, safe='')}/"


def conversation_path(project: Project, conversation_id: str) -> str:
    # In the query, because a session id may hold slashes and dots that a browser would tidy out of a path.
    return f"{reverse('admin:conversation', args=[project.slug])}?{urlencode({'id': conversation_id})}"
