"""Datasets, their draft cases and their frozen versions."""

from django.db import models
from django.utils import timezone

from portal.core.models import AppendOnly, ProjectOwned
from portal.runs.models import Erasure


class Dataset(ProjectOwned):
    dataset_id = models.CharField(max_length=64)
    created_by = models.CharField(max_length=254)
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "dataset_id"], name="one_row_a_dataset")]

    def __str__(self) -> str:
        return self.dataset_id


class CaseEvidence(ProjectOwned):
    """A copy of a case's spans. It is never rewritten, so every case with this digest shares it."""

    digest = models.CharField(max_length=64)
    # See `evals.datasets.cases`.
    packed = models.BinaryField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "digest"], name="one_copy_of_evidence")]


class CaseFields(models.Model):
    case_id = models.CharField(max_length=200)
    input = models.TextField(null=True)
    # Null means “not stated”. An empty list of calls means that no call is expected.
    expected_output = models.TextField(null=True)
    expected_calls = models.JSONField(null=True)
    expected_label = models.TextField(null=True)
    attributes = models.JSONField(default=dict)
    # Null for a case that has no recorded runs.
    evidence = models.ForeignKey(CaseEvidence, on_delete=models.PROTECT, null=True, related_name="+")
    # Both hashes cover only the content.
    evidence_digest = models.CharField(max_length=64, null=True)
    content_hash = models.CharField(max_length=64)

    # Where the case came from. These are not foreign keys, because the source may be deleted.
    source = models.CharField(max_length=300, blank=True)
    subject_kind = models.CharField(max_length=40, null=True)
    subject_ref = models.CharField(max_length=200, null=True)
    run_revisions = models.JSONField(default=dict)
    erasure = models.ForeignKey(
        Erasure, on_delete=models.PROTECT, null=True, related_name="+", db_index=False
    )

    class Meta:
        abstract = True


class DraftCase(CaseFields, ProjectOwned):
    dataset = models.ForeignKey(Dataset, on_delete=models.PROTECT, related_name="draft", db_index=False)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["dataset", "case_id"], name="one_draft_row_a_case")]


class DatasetVersion(AppendOnly):
    dataset = models.ForeignKey(Dataset, on_delete=models.PROTECT, related_name="versions", db_index=False)
    version = models.PositiveIntegerField()
    content_hash = models.CharField(max_length=64)
    # The content hash that it was frozen with, once an erasure has changed that.
    frozen_hash = models.CharField(max_length=64, null=True)
    case_count = models.PositiveIntegerField()
    created_by = models.CharField(max_length=254)
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["dataset", "version"], name="one_row_a_dataset_version")
        ]

    def __str__(self) -> str:
        return f"{self.slug} version {self.version}"

    @property
    def slug(self) -> str:
        """The dataset's name. On this model, `dataset_id` is Django's foreign key."""
        return self.dataset.dataset_id

    @property
    def ref(self) -> dict[str, str | int]:
        return {"dataset_id": self.slug, "version": self.version}


class DatasetItem(CaseFields, AppendOnly):
    """A frozen case. A version's rows are stored in the order of their case ids."""

    version = models.ForeignKey(
        DatasetVersion, on_delete=models.PROTECT, related_name="items", db_index=False
    )
    # For an erased case: the digest of what it expected, by evaluator version. Its results are found by that.
    expectation_digests = models.JSONField(null=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["version", "case_id"], name="one_item_a_case")]
