from django.db import models


class Heartbeat(models.Model):
    """When the workers of one `serve` or `worker` last showed that they can work."""

    # The machine's name and the cluster's process group.
    cluster = models.CharField(max_length=300, primary_key=True)
    workers = models.PositiveIntegerField()
    seen_at = models.DateTimeField()
