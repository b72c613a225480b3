from datetime import timedelta

from django.db import models
from django.utils import timezone

from portal.core.models import ProjectOwned

# Workers announce twice a minute.
ONLINE_FOR = timedelta(minutes=2)


class AnnouncedAgent(ProjectOwned):
    """A name that some worker has in its agents file. What it stands for never leaves that machine."""

    name = models.CharField(max_length=64)
    # Tells the last announcer's rows from other machines'. A digest, and never shown.
    machine = models.CharField(max_length=16)
    seen_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "name"], name="one_row_an_agent")]

    @property
    def online(self) -> bool:
        return timezone.now() - self.seen_at < ONLINE_FOR
