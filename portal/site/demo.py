"""Fills a project with the synthetic help-desk traces, through the same paths as any other project."""

import logging
import time
from pathlib import Path

from django.conf import settings
from django.db import connection

from evals.models import BackfillBatch, Result
from evals.operations.starters import AddStarterEvaluators, missing_starters
from portal.core.actors import operator_actor
from portal.core.models import Project
from portal.core.provisioning import ensure_member, ensure_project, issue_sign_in_link
from portal.core.registry.invoke import apply_at_once
from portal.core.scopes import Role
from portal.runs.ingest import ingest
from portal.runs.models import StoredRun, UnindexedRun
from portal.traces.files import read_requests

SLUG = "helpdesk-demo"
EMAIL = "demo@replayproof.invalid"
NOTICE = "Synthetic demo data: the people, their feedback and the agent's replies are invented."
PATIENCE_SECONDS = 60

logger = logging.getLogger(__name__)


def load_demo(traces: Path) -> Project:
    project, _ = ensure_project(SLUG, "Help desk demo", NOTICE)
    ensure_member(project, EMAIL, Role.ADMIN, password=None)
    operator = operator_actor(project)
    for request in read_requests(traces, logger.warning):
        ingest(operator, request)
    if missing_starters(project):
        apply_at_once(AddStarterEvaluators(), operator, {})
    return project


def finish_demo(project: Project, url: str) -> str:
    """Waits for the workers, then says where to go."""
    waiting = [
        BackfillBatch.objects.filter(backfill__project=project, finished_at=None),
        UnindexedRun.of(project),
    ]
    deadline = time.monotonic() + PATIENCE_SECONDS
    while (busy := any(work.exists() for work in waiting)) and time.monotonic() < deadline:
        time.sleep(0.1)
    lines = [
        f"{StoredRun.of(project).count():,} runs and {Result.of(project).count():,} scores are in {SLUG}."
        + (" The workers are still at it." if busy else ""),
        f"Data folder: {settings.HOME}",
        "",
        "Open this link to sign in. It works once, within an hour:",
        f"  {issue_sign_in_link(EMAIL, url)}",
        "",
        "Ctrl-C stops the portal.",
    ]
    connection.close()
    return "\n".join(lines)
