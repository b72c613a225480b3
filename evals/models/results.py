"""What evaluators found: results, their replacements, and the tries that gave no verdict."""

from django.db import models
from django.utils import timezone

from evals.models.budgets import PaidAttempt
from evals.models.evaluators import EvaluatorVersion
from portal.core.models import AppendOnly, ProjectOwned
from portal.runs.models import StoredRun

SUBJECT = ("evaluator", "subject_kind", "subject_ref", "expectation")


class Measurement(models.Model):
    evaluator = models.ForeignKey(
        EvaluatorVersion, on_delete=models.PROTECT, related_name="+", db_index=False
    )
    subject_kind = models.CharField(max_length=40)
    subject_ref = models.CharField(max_length=200)
    # The digest of what a case expected of the subject. Empty unless the evaluator compares with a case.
    expectation = models.CharField(max_length=64, default="", db_default="")
    # The run, or the conversation's first run. This still finds a conversation that late spans have renamed.
    run = models.ForeignKey(StoredRun, on_delete=models.PROTECT, related_name="+")
    # The revision of every run that was read, by run id, and the sum of those.
    run_revisions = models.JSONField()
    revision_total = models.PositiveIntegerField()
    # A query compares this with the subject as it is now, to find stale rows. See `evals.results.freshness`.
    evidence_key = models.BigIntegerField(default=0)
    reads_feedback = models.BooleanField(default=False)
    checks = models.JSONField()
    occurred_at = models.DateTimeField(null=True)
    evaluated_at = models.DateTimeField(default=timezone.now)

    class Meta:
        abstract = True


class Result(Measurement, AppendOnly):
    # 1 for the subject's first result from this version, and one more each time that it is scored again.
    number = models.PositiveIntegerField(default=1)
    numeric_value = models.FloatField()
    level = models.CharField(max_length=120, null=True)
    attempt = models.ForeignKey(
        PaidAttempt, on_delete=models.PROTECT, null=True, related_name="+", db_index=False
    )
    origin = models.CharField(max_length=64)
    requested_by = models.CharField(max_length=254)

    class Meta(Measurement.Meta):
        constraints = [models.UniqueConstraint(fields=[*SUBJECT, "number"], name="one_result_a_number")]
        indexes = [
            models.Index(fields=["project", "id"], name="results_in_order"),
            models.Index(fields=["project", "subject_ref"], name="results_by_subject"),
            models.Index(fields=["evaluator", "occurred_at"], name="results_over_time"),
        ]


class Replacement(AppendOnly):
    """Says that a later result counts in place of this one."""

    result = models.OneToOneField(Result, on_delete=models.PROTECT, related_name="replacement")
    by = models.ForeignKey(Result, on_delete=models.PROTECT, related_name="+", db_index=False)
    # The replaced result's run. A database trigger reads it to know whose tallies have changed.
    run = models.ForeignKey(StoredRun, on_delete=models.PROTECT, related_name="+")


class Unmeasurable(Measurement, ProjectOwned):
    """Why the latest try gave no verdict. It is deleted when a later try gives a result."""

    code = models.CharField(max_length=40)
    reason = models.TextField()

    class Meta(Measurement.Meta):
        constraints = [models.UniqueConstraint(fields=SUBJECT, name="one_unmeasurable_a_subject")]
        indexes = [models.Index(fields=["project", "id"], name="unmeasurable_in_order")]
