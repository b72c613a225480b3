from django.db import models

from portal.core.models.project import ProjectOwned


class OperationLimit(ProjectOwned):
    # One origin, or each origin of a kind: see `portal.core.origins`.
    origin = models.CharField(max_length=64)
    daily_writes = models.PositiveIntegerField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "origin"], name="one_limit_an_origin")]


class OperationUse(ProjectOwned):
    day = models.DateField()
    origin = models.CharField(max_length=64)
    writes = models.PositiveIntegerField(default=0)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "day", "origin"], name="one_use_a_day")]
