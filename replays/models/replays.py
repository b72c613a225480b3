import uuid

from django.db import models
from django.utils import timezone

from portal.core.models import ProjectOwned
from portal.runs.models import StoredRun
from replays.engine.trial_server.log import Event
from replays.engine.trials.result import TrialResult
from replays.models.packed import unpack
from replays.models.suites import Suite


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
