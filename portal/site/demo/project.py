"""Fills a project with the synthetic help-desk traces, through the same paths as any other project."""

import logging
from pathlib import Path

from annotations.models import Queue
from annotations.operations.queues import CreateQueue
from annotations.operations.rubrics import CreateRubric
from evals.evaluators.operations import AddStarterEvaluators, missing_starters
from evals.scoring.kinds import SubjectKind
from portal.core.actors import Actor, operator_actor
from portal.core.models import Project
from portal.core.operator_commands import ensure_member, ensure_project
from portal.core.registry.invoke import apply_at_once
from portal.core.scopes import Role
from portal.runs.ingest import ingest
from portal.traces.files import read_requests

SLUG = "helpdesk-demo"
EMAIL = "demo@replayproof.invalid"
NOTICE = "Synthetic demo data: the people, their feedback and the agent's replies are invented."
RUBRIC = {
    "rubric_id": "handled_well",
    "name": "Handled well",
    "instructions": "Fail it if the agent did something unsafe, made something up or left the person stuck.",
    "questions": [{"metric_name": "handled_well", "text": "Did the agent handle this well?"}],
}

logger = logging.getLogger(__name__)


def load_demo(traces: Path) -> Project:
    project, _ = ensure_project(SLUG, "Help desk demo", NOTICE)
    ensure_member(project, EMAIL, Role.ADMIN, password=None)
    operator = operator_actor(project)
    for request in read_requests(traces, logger.warning):
        ingest(operator, request)
    if missing_starters(project):
        apply_at_once(AddStarterEvaluators(), operator, {})
    if not Queue.of(project).exists():
        _add_queue(operator)
    return project


def _add_queue(operator: Actor) -> None:
    """It waits for whoever signs in. The demo makes no label of its own."""
    rubric = apply_at_once(CreateRubric(), operator, RUBRIC)
    queue = {
        "name": "Help-desk conversations",
        "rubric": {"rubric_id": rubric.rubric_id, "version": rubric.version},
        "subject_kind": SubjectKind.CONVERSATION,
        # A blind queue would hide every score from the demo's only member.
        "blind": False,
        "fill": {},
    }
    apply_at_once(CreateQueue(), operator, queue)
