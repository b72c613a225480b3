"""Sampling rules, their jobs, and the monthly allowance of jobs."""

import uuid

from django.db import models
from django.utils import timezone

from evals.models.evaluators import EvaluatorVersion
from portal.core.models import ProjectOwned


class SamplingRule(ProjectOwned):
    rule_id = models.UUIDField()
    evaluator = models.ForeignKey(
        EvaluatorVersion, on_delete=models.PROTECT, related_name="+", db_index=False
    )
    subject_kind = models.CharField(max_length=40)
    sampling_rate = models.FloatField()
    per_tick_limit = models.PositiveIntegerField()
    enabled = models.BooleanField()
    filter = models.JSONField()
    lookback_hours = models.PositiveIntegerField()
    conversation_idle_minutes = models.PositiveIntegerField()
    # The key, agent or person whose operation limit the rule's jobs are charged to.
    origin = models.CharField(max_length=64)
    origin_name = models.CharField(max_length=254)
    updated_at = models.DateTimeField(default=timezone.now)
    # A deleted rule keeps its row, because its jobs refer to it.
    deleted_at = models.DateTimeField(null=True)

    # The rule ignores runs that last grew before this time.
    since = models.DateTimeField()
    # The last batch of settled runs that it has looked through.
    seen_batch = models.BigIntegerField(default=0)
    # The start of the last slot of time in which the sampler served this rule.
    last_slot = models.DateTimeField(null=True)

    ACTIVE = models.Q(enabled=True, sampling_rate__gt=0, per_tick_limit__gt=0, deleted_at=None)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "rule_id"], name="one_row_a_rule")]

    @property
    def active(self) -> bool:
        return self.enabled and self.sampling_rate > 0 and self.per_tick_limit > 0 and not self.deleted_at


class Job(ProjectOwned):
    """One sampled subject, to be scored by one version."""

    class Status(models.TextChoices):
        QUEUED = "queued"
        # It was refused, or its call failed. It is tried again at `next_attempt_at`.
        WAITING = "waiting"
        RUNNING = "running"
        DONE = "done"
        UNMEASURABLE = "unmeasurable"
        FAILED = "failed"
        CANCELLED = "cancelled"

    PENDING = (Status.QUEUED, Status.WAITING)

    job_id = models.UUIDField(default=uuid.uuid4, unique=True)
    # This is the same for every rule that picks this subject for this version, so it is charged only once.
    work_id = models.CharField(max_length=32)
    rule = models.ForeignKey(SamplingRule, on_delete=models.PROTECT, related_name="+", db_index=False)
    evaluator = models.ForeignKey(
        EvaluatorVersion, on_delete=models.PROTECT, related_name="+", db_index=False
    )
    subject_kind = models.CharField(max_length=40)
    subject_ref = models.CharField(max_length=200)
    status = models.CharField(max_length=16, choices=Status, default=Status.QUEUED)
    retry_reason = models.CharField(max_length=40, null=True)
    created_at = models.DateTimeField(default=timezone.now)
    next_attempt_at = models.DateTimeField(null=True)
    leased_until = models.DateTimeField(null=True)
    # How often a worker has claimed it since it was last started.
    claims = models.PositiveSmallIntegerField(default=0)
    finished_at = models.DateTimeField(null=True)

    # These are set once, when the job is charged to an operation limit and to the allowance.
    admitted_at = models.DateTimeField(null=True)
    origin = models.CharField(max_length=64, null=True)
    origin_name = models.CharField(max_length=254, null=True)
    # The allowance as it stood when the job was charged, or when it was last refused.
    period = models.DateField(null=True)
    admission_used = models.PositiveIntegerField(null=True)
    admission_limit = models.PositiveIntegerField(null=True)
    plan_revision = models.PositiveIntegerField(null=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["work_id", "rule"], name="one_job_a_rule_and_subject")]
        indexes = [
            models.Index(fields=["project", "created_at", "id"], name="jobs_in_order"),
            models.Index(fields=["rule", "status", "id"], name="jobs_by_rule"),
            models.Index(fields=["status", "id"], name="jobs_by_status"),
        ]


class Allowance(ProjectOwned):
    """The most sampled jobs that a project may start in a month. Only the server's operator sets it."""

    monthly_limit = models.PositiveIntegerField(null=True)
    revision = models.PositiveIntegerField(default=0)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project"], name="one_allowance_a_project")]


class AllowanceUse(ProjectOwned):
    # The month's first day.
    period = models.DateField()
    used = models.PositiveIntegerField(default=0)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "period"], name="one_use_a_month")]
