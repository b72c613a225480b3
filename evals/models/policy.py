from django.db import models

from portal.core.models import ProjectOwned


class ContentPolicy(ProjectOwned):
    """What may go to a judge. A project without one allows nothing."""

    allow = models.JSONField(default=list)
    redact = models.JSONField(default=list)
    revision = models.PositiveIntegerField(default=0)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project"], name="one_policy_a_project")]
