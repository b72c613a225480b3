from django.db import models
from django.utils import timezone

from portal.core.models.project import AppendOnly


class Receipt(AppendOnly):
    """The answer to a confirmed write, kept so that a repeat gets the same one."""

    operation = models.CharField(max_length=64)
    origin = models.CharField(max_length=64)
    nonce = models.CharField(max_length=64, unique=True)
    idempotency_key = models.CharField(max_length=200, null=True)
    arguments_digest = models.CharField(max_length=64)
    body = models.JSONField()
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["project", "origin", "idempotency_key"], name="one_write_an_idempotency_key"
            )
        ]


class AuditEntry(AppendOnly):
    at = models.DateTimeField(default=timezone.now)
    operation = models.CharField(max_length=64)
    origin = models.CharField(max_length=64)
    actor = models.CharField(max_length=254)
    channel = models.CharField(max_length=16)
    summary = models.TextField()
    before = models.JSONField(null=True)
    after = models.JSONField(null=True)

    class Meta:
        indexes = [models.Index(fields=["project", "id"], name="audit_in_order")]
