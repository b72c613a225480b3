"""The tables of suites, replays, trials and announced agents."""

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
    """Compress bulky JSON that no query looks into. The first byte names the format."""
    return ZSTD_JSON + zstandard.compress(json.dumps(value).encode())


def unpack(stored: bytes | memoryview) -> Any:
    if stored[:1] != ZSTD_JSON:
        message = "This was stored by a newer Replayproof. Upgrade this server to read it."
        raise Refusal("format_unsupported", message, 503)
    return json.loads(zstandard.decompress(stored[1:]))


class Suite(AppendOnly):
    """One version of a set of scenes, which was uploaded or made from a dataset version."""

    # A dataset's suite has the dataset's id and version.
    suite_id = models.CharField(max_length=64)
    version = models.PositiveIntegerField()
    from_dataset = models.BooleanField(default=False)
    content_hash = models.CharField(max_length=64)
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
        return dict(unpack(self.packed_files))


class Replay(ProjectOwned):
    class Kind(models.TextChoices):
        AGENT = "agent", "Run by the portal's workers"
        SANDBOX = "sandbox", "Sandbox: no agent ran"
        CLIENT = "client", "Reported by a client"

    replay_id = models.UUIDField(default=uuid.uuid4, unique=True)
    name = models.CharField(max_length=120)
    kind = models.CharField(max_length=16, choices=Kind)
    # Null for an uploaded replay, whose scenes the portal may never have received.
    suite = models.ForeignKey(Suite, on_delete=models.PROTECT, null=True, related_name="+")
    # A registered agent's name, or the command that a client says it ran, which is only ever shown.
    agent = models.TextField(blank=True)
    model_answers = models.CharField(max_length=20)
    customer = models.CharField(max_length=10)
    # The model that judges, plays the customer and simulates. It is null if none was available.
    model = models.CharField(max_length=200, null=True)
    # Evaluator versions in the form of a scene's checks, added to every scene.
    checks = models.JSONField(default=list)
    skip_judged = models.BooleanField(default=False)
    # The most fault trials that a scene gets. Null if the replay has none.
    max_fault_trials = models.PositiveIntegerField(null=True)
    scenes_left_out = models.PositiveIntegerField(default=0)
    origin = models.CharField(max_length=64)
    requested_by = models.CharField(max_length=254)
    created_at = models.DateTimeField(default=timezone.now)
    # When a worker last began a time slice on this replay.
    last_turn_at = models.DateTimeField(null=True)
    finished_at = models.DateTimeField(null=True)
    # The engine's `Cause`, if the replay ended early because it was cancelled or ran out of budget.
    stopped = models.JSONField(null=True)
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

    @property
    def fault_runs_id(self) -> uuid.UUID:
        """The `replay_id` of its fault trials' runs, so that whatever selects a replay's runs gets none."""
        return uuid.uuid5(self.replay_id, "fault trials")


class ReplayTest(ProjectOwned):
    """One scene within one replay."""

    replay = models.ForeignKey(Replay, on_delete=models.PROTECT, related_name="tests", db_index=False)
    name = models.CharField(max_length=200)
    # Production's result on each check. Null until it is graded.
    production = models.JSONField(null=True)
    # The ids of the traces that the scene was made from. This project need not hold them.
    trace_ids = models.JSONField(default=list)
    # How many fault trials it needs, even beyond the limit. Null until they are planned.
    faults_planned = models.PositiveIntegerField(null=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["replay", "name"], name="one_row_a_test")]


class Trial(ProjectOwned):
    """One attempt at one scene. A worker holds the row by a lease and gives it a result exactly once."""

    test = models.ForeignKey(ReplayTest, on_delete=models.PROTECT, related_name="trials", db_index=False)
    number = models.PositiveIntegerField()
    # Fault trials have numbers of their own, and every count of ordinary trials must leave them out.
    is_fault_trial = models.BooleanField(default=False)
    # The engine's InjectedFault, for a fault trial that a worker plays.
    injected = models.JSONField(null=True)
    leased_until = models.DateTimeField(default=timezone.now)
    attempts = models.PositiveIntegerField(default=0)
    finished_at = models.DateTimeField(null=True)
    # The engine's TrialResult. Null for a trial that is unfinished, or was cancelled.
    result = models.JSONField(null=True)
    # Fields that replace those of a result which was stored under an earlier verdict rule.
    amendments = models.JSONField(null=True)
    packed_events = models.BinaryField(null=True)
    output = models.TextField(blank=True)
    run = models.OneToOneField(StoredRun, on_delete=models.PROTECT, null=True, related_name="+")

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["test", "number", "is_fault_trial"], name="one_row_a_trial")
        ]
        indexes = [
            models.Index(fields=["leased_until"], condition=models.Q(finished_at=None), name="trials_to_run")
        ]

    @property
    def events(self) -> list[Event]:
        return list(unpack(self.packed_events)) if self.packed_events else []

    @property
    def outcome(self) -> TrialResult | None:
        """The result under the current verdict rule. Read this, and never `result` without `amendments`."""
        if self.result is None:
            return None
        return TrialResult.model_validate(self.result | (self.amendments or {}))


# Workers announce twice a minute.
ONLINE_FOR = timedelta(minutes=2)


class AnnouncedAgent(ProjectOwned):
    """The name of an agent in some worker's agents file. Its command never leaves that machine."""

    name = models.CharField(max_length=64)
    # A digest that identifies the machine that last announced the name. It is never shown.
    machine = models.CharField(max_length=16)
    seen_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "name"], name="one_row_an_agent")]

    @property
    def online(self) -> bool:
        return timezone.now() - self.seen_at < ONLINE_FOR
