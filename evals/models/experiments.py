"""Experiments, their variants, and the runs that are bound to their cases."""

from django.db import models
from django.utils import timezone

from evals.models.backfills import Backfill
from evals.models.datasets import DatasetVersion
from portal.core.models import AppendOnly, ProjectOwned
from portal.runs.models import StoredRun


class Experiment(AppendOnly):
    experiment_id = models.CharField(max_length=64)
    description = models.TextField(blank=True)
    dataset_version = models.ForeignKey(DatasetVersion, on_delete=models.PROTECT, related_name="+")
    case_attribute = models.CharField(max_length=200, null=True)
    # The backfills that score the runs, one for each evaluator.
    backfills = models.ManyToManyField(Backfill, related_name="+")
    origin = models.CharField(max_length=64)
    requested_by = models.CharField(max_length=254)
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["project", "experiment_id"], name="one_row_an_experiment")
        ]


class Variant(AppendOnly):
    """One configuration of the agent. An experiment's first variant is its baseline."""

    experiment = models.ForeignKey(
        Experiment, on_delete=models.PROTECT, related_name="variants", db_index=False
    )
    name = models.CharField(max_length=120)
    # Both are null for runs that were bound by their ids.
    filter = models.JSONField(null=True)
    case_attribute = models.CharField(max_length=200, null=True)
    # Runs that matched the filter and were left out: they named no case, or one that the dataset lacks.
    without_case = models.PositiveIntegerField()
    outside_dataset = models.PositiveIntegerField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["experiment", "name"], name="one_variant_a_name")]


class Binding(ProjectOwned):
    """One run as a trial of one case. Once it is confirmed, only costing and erasure write to it."""

    variant = models.ForeignKey(Variant, on_delete=models.PROTECT, related_name="bindings", db_index=False)
    case_id = models.CharField(max_length=200)
    run = models.ForeignKey(StoredRun, on_delete=models.PROTECT, related_name="+")
    # False for a replay's trial that the harness spoiled, and for an erased run that had not answered.
    valid = models.BooleanField()
    # The run's figures when it was bound. Null means that the trace did not record it.
    run_revision = models.PositiveIntegerField()
    duration_ms = models.FloatField(null=True)
    total_tokens = models.BigIntegerField(null=True)

    # True once a worker has looked for the cost in the run's spans.
    costed = models.BooleanField(default=False)
    cost_usd = models.FloatField(null=True)
    cost_source = models.CharField(max_length=16, null=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["variant", "run"], name="one_binding_a_run")]
        indexes = [models.Index(fields=["id"], condition=models.Q(costed=False), name="uncosted_bindings")]
