"""Check which run revisions a reviewer read, and find the step at which they say that a run went wrong."""

from typing import Any

from pydantic import Field

from evals.results.subjects import Subject
from portal.core.registry.arguments import Arguments, invalid_argument
from portal.runs.dialogue import dialogue
from portal.runs.filters import Text
from portal.runs.storage import at_revision, load_run
from portal.traces.run import ToolCall

SPEAKERS = {"user": "The person's message", "assistant": "The agent's message"}


class StepRef(Arguments):
    run_id: Text
    position: int = Field(
        ge=1, description="Among the run's messages and tool calls, as its page lists them."
    )


def seen_revisions(subject: Subject, claimed: dict[str, int] | None) -> dict[str, int]:
    """The revisions that the reviewer says they read, or else the current ones."""
    now = subject.run_revisions
    if claimed is None:
        return now
    if not claimed or any(not 1 <= revision <= now.get(run_id, 0) for run_id, revision in claimed.items()):
        raise invalid_argument("run_revisions", "These are not revisions of the item's runs. Read it again.")
    return claimed


def resolve_step(subject: Subject, revisions: dict[str, int], step: StepRef) -> dict[str, Any]:
    row = next((row for row in subject.rows if row.run_id == step.run_id and row.run_id in revisions), None)
    entries = dialogue(load_run(at_revision(row, revisions[row.run_id]))) if row else []
    if step.position > len(entries):
        raise invalid_argument("step", "The item has no such run or position.")
    entry = entries[step.position - 1]
    if isinstance(entry, ToolCall):
        return step.model_dump() | {"name": f"The call of {entry.name[:120]}", "span_id": entry.span_id}
    return step.model_dump() | {"name": SPEAKERS.get(entry.role, "A tool's result"), "span_id": None}
