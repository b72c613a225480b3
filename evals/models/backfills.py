"""Backfills, and the batches in which workers take them."""

import uuid

from django.db import models
from django.utils import timezone

from evals.models.evaluators import EvaluatorVersion
from portal.core.models import ProjectOwned


class Backfill(ProjectOwned):
    backfill_id = models.UUIDField(default=uuid.uuid4, unique=True)
    evaluator = models.ForeignKey(EvaluatorVersion, on_delete=models.PROTECT, related_name="+")
    subject_kind = models.CharField(max_length=40)
    filter = models.JSONField()
    rescore = models.BooleanField(default=False, db_default=False)
    total = models.PositiveIntegerField()
    origin = models.CharField(max_length=64)
    requested_by = models.CharField(max_length=254)
    created_at = models.DateTimeField(default=timezone.now)
    retried_at = models.DateTimeField(null=True)

    class Meta:
        indexes = [models.Index(fields=["project", "id"], name="backfills_in_order")]


class BackfillBatch(models.Model):
    """The subjects that one worker scores at a time. See `portal.core.background`."""

    backfill = models.ForeignKey(Backfill, on_delete=models.CASCADE, related_name="batches")
    # Emptied when the batch is finished, unless a judge failed or was refused, so that it can be retried.
    subject_refs = models.JSONField()
    # In an experiment, what each subject's case expects, if the evaluator refers to that.
    expectations = models.JSONField(null=True)
    # A judge's batch has one subject. Such batches have their own task, so free ones never wait behind them.
    paid = models.BooleanField(default=False)
    attempts = models.PositiveSmallIntegerField(default=0)
    leased_until = models.DateTimeField(default=timezone.now)
    finished_at = models.DateTimeField(null=True)
    scored = models.PositiveIntegerField(default=0)
    reused = models.PositiveIntegerField(default=0)
    unmeasurable = models.PositiveIntegerField(default=0)
    refused = models.PositiveIntegerField(default=0)
    # Why it could not be tried, and why the judge gave no verdict. See `evals.backfills.queries.BatchCause`.
    refusal = models.TextField(null=True)
    failure = models.TextField(null=True)

    class Meta:
        indexes = [
            models.Index(
                fields=["paid", "id"], condition=models.Q(finished_at=None), name="unfinished_batches"
            )
        ]
