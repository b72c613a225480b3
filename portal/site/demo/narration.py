"""What the demo prints while the portal is already serving."""

import time
from collections.abc import Iterator
from pathlib import Path
from threading import Event

from django.conf import settings
from django.db import connection

from evals.models import BackfillBatch, Result
from portal.core.actors import operator_actor
from portal.core.models import Project
from portal.core.operator_commands import issue_sign_in_link
from portal.runs.models import StoredRun, UnindexedRun
from portal.site.demo.project import EMAIL, SLUG
from portal.site.demo.release import release_story
from replayproof.common.refusals import Refusal

PATIENCE_SECONDS = 60


def narrate(
    project: Project, url: str, traces: Path, example: Path | None, stopping: Event | None = None
) -> Iterator[str]:
    """Without the example's folder, nothing is replayed. `stopping` ends each wait."""
    stopping = stopping or Event()
    try:
        yield _greeting(project, url, stopping)
        if example:
            story = release_story(operator_actor(project, url), traces, example, stopping)
            yield from (f"\n{part}" for part in story)
    except Refusal as refusal:
        yield f"\nThe demo's replays stopped ({refusal.code}). {refusal.message} The portal is still running."
    finally:
        connection.close()


def _greeting(project: Project, url: str, stopping: Event) -> str:
    """Waits for the first scores, then says where to go."""
    production = StoredRun.production(project)
    waiting = [
        BackfillBatch.objects.filter(backfill__project=project, finished_at=None),
        UnindexedRun.of(project).filter(run__replay_id=None),
    ]
    deadline = time.monotonic() + PATIENCE_SECONDS
    while (busy := any(work.exists() for work in waiting)) and time.monotonic() < deadline:
        if stopping.wait(0.1):
            break
    lines = [
        f"{production.count():,} runs and {Result.of(project).count():,} scores are in {SLUG}."
        + (" The workers are still at it." if busy else ""),
        f"Data folder: {settings.HOME}",
        "",
        "Open this link to sign in. It works once, within an hour:",
        f"  {issue_sign_in_link(EMAIL, url)}",
        "",
        "Ctrl-C stops the portal.",
    ]
    return "\n".join(lines)
