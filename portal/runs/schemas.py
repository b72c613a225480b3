"""Runs and conversations as the API returns them."""

from datetime import datetime
from typing import Any, Self

from pydantic import BaseModel, Field

from portal.core.actors import Actor
from portal.runs.links import conversation_path, run_path
from portal.runs.models import StoredRun
from portal.traces.run import Feedback, Gap, Message, RunStatus, RunSummary, Sentiment, Step, ToolCall


class RunView(BaseModel):
    """What the trace did not record is null."""

    run_id: str
    name: str | None
    session_id: str | None
    user_id: str | None
    conversation_id: str
    status: RunStatus
    occurred_at: datetime | None
    duration_ms: float | None
    input: str | None
    output: str | None
    has_root: bool = Field(description="False while the root span has not arrived.")
    span_count: int
    model_calls: int
    error_steps: int
    input_tokens: int | None
    output_tokens: int | None
    tool_names: list[str] | None
    sentiment: Sentiment | None = Field(description="Whether the trace's feedback is positive or negative.")
    attributes: dict[str, Any]
    revision: int = Field(description="Goes up each time late spans are added.")
    proof_url: str

    @classmethod
    def of(cls, actor: Actor, row: StoredRun, run: RunSummary | None = None) -> Self:
        run = run or row.summary()
        stored = {
            "conversation_id": row.conversation_id,
            "revision": row.revision,
            "proof_url": actor.base_url + run_path(actor.project, row.run_id),
        }
        return cls(**{name: getattr(run, name) for name in cls.model_fields.keys() - stored.keys()}, **stored)


class FullRunView(RunView):
    messages: list[Message]
    tool_calls: list[ToolCall]
    steps: list[Step]
    feedback: list[Feedback]
    orphan_spans: int
    missing: list[Gap] = Field(description="What the instrumentation failed to record.")


class ConversationView(BaseModel):
    conversation_id: str
    session_id: str | None
    user_id: str | None
    occurred_at: datetime | None
    turns: int
    failed_runs: int
    input: str | None = Field(description="The person's first message.")
    run_ids: list[str] = Field(description="Oldest first.")
    erased_run_ids: list[str] = Field([], description="Those among them that are tombstones.")
    proof_url: str

    @classmethod
    def of(cls, actor: Actor, rows: list[StoredRun]) -> Self:
        first = rows[0]
        return cls(
            conversation_id=first.conversation_id,
            session_id=next((row.session_id for row in rows if row.session_id), None),
            user_id=next((row.user_id for row in rows if row.user_id), None),
            occurred_at=first.occurred_at if first.time_recorded else None,
            turns=len(rows),
            failed_runs=sum(row.failed for row in rows),
            input=next((row for row in rows if not row.erased_at), first).input,
            erased_run_ids=[row.run_id for row in rows if row.erased_at],
            run_ids=[row.run_id for row in rows],
            proof_url=actor.base_url + conversation_path(actor.project, first.conversation_id),
        )
