"""Bulky JSON that no query looks into: one byte that names its format, then the data."""

import json
import uuid
from datetime import timedelta
from typing import Any

import zstandard
from django.db import models
from django.utils import timezone

from portal.core.models import AppendOnly, ProjectOwned
from portal.runs.models import StoredRun
from replayproof.common.refusals import Refusal
from replays.engine.trial_server.log import Event
from replays.engine.trials.result import TrialResult

ZSTD_JSON = b"\x01"


def pack(value: Any) -> bytes:
    return ZSTD_JSON + zstandard.compress(json.dumps(value).encode())


def unpack(stored: bytes | memoryview) -> Any:
    if stored[:1] != ZSTD_JSON:
        message = "This was stored by a newer Replayproof. Upgrade this server to read it."
        raise Refusal("format_unsupported", message, 503)
    return json.loads(zstandard.decompress(stored[1:]))


class Suite(AppendOnly):
    """One version of a set of scenes: uploaded, or made from a dataset version."""

    # For a dataset's suite, these two are the dataset's.
    suite_id = models.CharField(max_length=64)
    version = models.PositiveIntegerField()
    from_dataset = models.BooleanField(default=False)
    content_hash = models.CharField(max_length=64)
    # The text of scenes/tools.json.
    packed_tools = models.BinaryField()
    # By case id, why a case of the dataset has no scene.
    left_out = models.JSONField(default=dict)
    created_by = models.CharField(max_length=254)
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["project", "from_dataset", "suite_id", "version"], name="one_row_a_suite_version"
            )
        ]

    def __str__(self) -> str:
        return f"{'dataset ' * self.from_dataset}{self.suite_id} version {self.version}"


class SuiteScene(AppendOnly):
    suite = models.ForeignKey(Suite, on_delete=models.PROTECT, related_name="scenes", db_index=False)
    name = models.CharField(max_length=200)
    packed_files = models.BinaryField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["suite", "name"], name="one_row_a_scene")]

    @property
    def files(self) -> dict[str, str]:
        """Each file's text, by its name."""
        return dict(unpack(self.packed_files))


class Replay(ProjectOwned):
    class Kind(models.TextChoices):
        AGENT = "agent", "Run by the portal's workers"
        SANDBOX = "sandbox", "Sandbox: no agent ran"
        CLIENT = "client", "Reported by a client"

    replay_id = models.UUIDField(default=uuid.uuid4, unique=True)
    name = models.CharField(max_length=120)
    kind = models.CharField(max_length=16, choices=Kind)
    # A client's run may be of scenes that the portal never got.
    suite = models.ForeignKey(Suite, on_delete=models.PROTECT, null=True, related_name="+")
    # A registered agent's name, or the command that a client says it ran, which is only ever shown.
    agent = models.TextField(blank=True)
    model_answers = models.CharField(max_length=20)
    customer = models.CharField(max_length=10)
    # What judges, plays the customer and simulates. Null if no model could be asked when it was created.
    model = models.CharField(max_length=200, null=True)
    # Evaluator versions in the form of a scene's checks, added to every scene.
    checks = models.JSONField(default=list)
    # Whether each verdict rests on the free checks alone, by the user's choice.
    skip_judged = models.BooleanField(default=False)
    # The scenes of a client's folder that its run did not play.
    scenes_left_out = models.PositiveIntegerField(default=0)
    origin = models.CharField(max_length=64)
    requested_by = models.CharField(max_length=254)
    created_at = models.DateTimeField(default=timezone.now)
    # When a worker last began on it.
    last_turn_at = models.DateTimeField(null=True)
    # Null while a trial is still to come.
    finished_at = models.DateTimeField(null=True)
    # The engine's Cause, if it ended before all its trials had: cancelled, or out of budget.
    stopped = models.JSONField(null=True)
    # Live calls, as the engine's RunRecord counts them.
    model_calls = models.PositiveIntegerField(default=0)
    cost_usd = models.FloatField(null=True)

    class Meta:
        indexes = [
            models.Index(fields=["project", "id"], name="replays_in_order"),
            models.Index(fields=["id"], condition=models.Q(finished_at=None), name="replays_to_run"),
        ]

    @property
    def status(self) -> str:
        return "running" if self.finished_at is None else "stopped" if self.stopped else "done"


class ReplayTest(ProjectOwned):
    replay = models.ForeignKey(Replay, on_delete=models.PROTECT, related_name="tests", db_index=False)
    name = models.CharField(max_length=200)
    # Production's result on each check. Null until it is graded.
    production = models.JSONField(null=True)
    # Production's traces, which this project may or may not hold.
    trace_ids = models.JSONField(default=list)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["replay", "name"], name="one_row_a_test")]


class Trial(ProjectOwned):
    """Planned, then held by lease, then given its result once."""

    test = models.ForeignKey(ReplayTest, on_delete=models.PROTECT, related_name="trials", db_index=False)
    number = models.PositiveIntegerField()
    leased_until = models.DateTimeField(default=timezone.now)
    attempts = models.PositiveIntegerField(default=0)
    finished_at = models.DateTimeField(null=True)
    # The engine's TrialResult. Null for a trial that is unfinished, or was cancelled.
    result = models.JSONField(null=True)
    # Fields that replace those of a result which was stored under an earlier verdict rule.
    amendments = models.JSONField(null=True)
    packed_events = models.BinaryField(null=True)
    # The end of what the agent printed.
    output = models.TextField(blank=True)
    run = models.OneToOneField(StoredRun, on_delete=models.PROTECT, null=True, related_name="+")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["test", "number"], name="one_row_a_trial")]
        indexes = [
            models.Index(fields=["leased_until"], condition=models.Q(finished_at=None), name="trials_to_run")
        ]

    @property
    def events(self) -> list[Event]:
        return list(unpack(self.packed_events)) if self.packed_events else []

    @property
    def outcome(self) -> TrialResult | None:
        """Its result under today's rule. Read this, and never `result`. Load `amendments` with it."""
        if self.result is None:
            return None
        return TrialResult.model_validate(self.result | (self.amendments or {}))


# Workers announce twice a minute.
ONLINE_FOR = timedelta(minutes=2)


class AnnouncedAgent(ProjectOwned):
    """A name that some worker has in its agents file. What it stands for never leaves that machine."""

    name = models.CharField(max_length=64)
    # Tells the last announcer's rows from other machines'. A digest, and never shown.
    machine = models.CharField(max_length=16)
    seen_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "name"], name="one_row_an_agent")]

    @property
    def online(self) -> bool:
        return timezone.now() - self.seen_at < ONLINE_FOR
