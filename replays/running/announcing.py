"""Tells the web server, which may share no disk with this worker, the names of its agents."""

import hashlib
import socket
from datetime import timedelta

from django.conf import settings
from django.db.models import Q
from django.utils import timezone

from portal.core.models import Project
from replays.models import AnnouncedAgent
from replays.running.agents import registered

EVERY = timedelta(seconds=30)
# A machine that was taken away cannot withdraw its names.
FORGOTTEN_AFTER = timedelta(days=7)


def announce() -> None:
    """Writes only when something has changed or is due."""
    agents, now = registered(), timezone.now()
    machine = hashlib.sha256(f"{socket.gethostname()} {settings.AGENTS_FILE}".encode()).hexdigest()[:16]
    rows, gone = AnnouncedAgent.across_projects, Q(seen_at__lt=now - FORGOTTEN_AFTER)
    last_said = rows.filter(Q(machine=machine) | gone).values_list("pk", "project__slug", "name")
    if withdrawn := [pk for pk, slug, name in last_said if (slug, name) not in agents]:
        rows.filter(pk__in=withdrawn).delete()
    if not agents:
        return
    projects = {each.slug: each for each in Project.objects.filter(slug__in={slug for slug, _ in agents})}
    fresh = rows.filter(project__in=projects.values(), seen_at__gt=now - EVERY)
    due = sorted(agents.keys() - set(fresh.values_list("project__slug", "name")))
    rows.bulk_create(
        [
            AnnouncedAgent(project=projects[slug], name=name, machine=machine, seen_at=now)
            for slug, name in due
            if slug in projects
        ],
        update_conflicts=True,
        unique_fields=["project", "name"],
        update_fields=["machine", "seen_at"],
    )
