"""Gate versions and their decisions."""

import json
import uuid
from functools import cached_property

import zstandard
from django.db import models
from django.utils import timezone

from evals.scoring.gates.decision_file import DecisionFile, read_file
from evals.scoring.gates.definition import GateConditions
from portal.core.models import AppendOnly
from portal.runs.models import Erasure


class GateVersion(AppendOnly):
    gate_id = models.CharField(max_length=64)
    version = models.PositiveIntegerField()
    name = models.CharField(max_length=120)
    description = models.TextField(blank=True)
    # Text, since PostgreSQL's JSON would reorder the keys and rewrite the numbers of a call's arguments.
    rules_json = models.TextField()
    origin = models.CharField(max_length=64)
    created_by = models.CharField(max_length=254)
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["project", "gate_id", "version"], name="one_row_a_gate_version")
        ]

    def __str__(self) -> str:
        return f"{self.gate_id} version {self.version}"

    @cached_property
    def rules(self) -> GateConditions:
        return GateConditions.model_validate_json(self.rules_json)


class GateDecision(AppendOnly):
    """`zstd_file` holds the whole decision. The other columns repeat the parts that lists show."""

    decision_id = models.UUIDField(default=uuid.uuid4, unique=True)
    gate = models.ForeignKey(GateVersion, on_delete=models.PROTECT, related_name="decisions")
    outcome = models.CharField(max_length=20)
    release = models.CharField(max_length=120, null=True)
    candidate_title = models.TextField()
    baseline_title = models.TextField(null=True)
    client_reported = models.BooleanField()
    digest = models.CharField(max_length=64)
    # Rows that are older than this column are all in format 1.
    format_version = models.PositiveSmallIntegerField(default=1)
    zstd_file = models.BinaryField()
    # By a prohibition's key, the recorded text nearest to a value that it names and no run has. It is kept
    # out of the file, since only readers of traces may see it and an erasure takes it away.
    nearest = models.JSONField(default=dict)
    # Set once text was erased from the file, which then no longer has its digest.
    erasure = models.ForeignKey(
        Erasure, on_delete=models.PROTECT, null=True, related_name="+", db_index=False
    )
    origin = models.CharField(max_length=64)
    channel = models.CharField(max_length=16)
    requested_by = models.CharField(max_length=254)
    decided_at = models.DateTimeField(default=timezone.now)

    class Meta:
        indexes = [models.Index(fields=["project", "id"], name="decisions_in_order")]

    @property
    def text(self) -> str:
        return zstandard.decompress(self.zstd_file).decode()

    @cached_property
    def file(self) -> DecisionFile:
        return read_file(json.loads(self.text))
