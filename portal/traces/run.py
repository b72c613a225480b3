"""The `Run` that every trace becomes, and its parts. A value that was not recorded is None, never zero."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Any, Literal

Role = Literal["system", "user", "assistant", "tool"]
StepKind = Literal["agent", "model", "tool", "retrieval", "feedback", "other"]
SourceKind = Literal["instructions", "person", "agent", "tool_result", "retrieval"]
Sentiment = Literal["positive", "negative", "neutral"]


class RunStatus(StrEnum):
    COMPLETED = "AGENT_RUN_STATUS_COMPLETED"
    FAILED = "AGENT_RUN_STATUS_FAILED"


@dataclass(slots=True, kw_only=True)
class Image:
    """Describes a picture. Inline bytes stay in the stored span, and a remote picture is never fetched."""

    mime: str | None
    bytes: int | None
    sha256: str | None
    url: str | None


@dataclass(slots=True, kw_only=True)
class ToolRequest:
    """A call that the model asked for, whether or not it ran."""

    name: str
    arguments: Any
    call_id: str | None


@dataclass(slots=True, kw_only=True)
class Message:
    role: Role
    content: str | None
    images: list[Image]
    # True for a message of an earlier turn, which this run only carried along as history.
    earlier: bool
    # On an assistant message, the calls it asks for. On a tool message, the call it answers.
    requests: list[ToolRequest] = field(default_factory=list)
    call_id: str | None = None


@dataclass(slots=True, kw_only=True)
class ToolCall:
    name: str
    arguments: Any
    result: Any
    error: str | None
    call_id: str | None
    # None when the call is known only from the model's request.
    span_id: str | None
    duration_ms: float | None

    @property
    def was_carried_out(self) -> bool:
        """False if the call is known only from the model's request, since it may never have run."""
        return self.span_id is not None or self.result is not None


@dataclass(slots=True, kw_only=True)
class ContextSource:
    kind: SourceKind
    excerpt: str
    characters: int
    earlier: bool
    # The tool or retriever, and the step of this run that produced it. None when the trace does not say.
    name: str | None
    span_id: str | None


@dataclass(slots=True, kw_only=True)
class Step:
    span_id: str
    parent_span_id: str | None
    depth: int
    kind: StepKind
    name: str
    start_time_unix_nano: int | None
    duration_ms: float | None
    error: str | None
    model: str | None
    input_tokens: int | None
    output_tokens: int | None
    context: list[ContextSource]
    documents: list[str]
    attributes: dict[str, Any]


@dataclass(slots=True, kw_only=True)
class Feedback:
    """A rating that arrived inside the trace. It never counts as a judgment."""

    name: str | None
    score: float | None
    label: str | None
    comment: str | None
    source: str | None
    sentiment: Sentiment


@dataclass(slots=True, kw_only=True)
class Gap:
    code: str
    message: str


@dataclass(slots=True, kw_only=True)
class ThreadKeys:
    """Signed 64-bit digests of the messages, which link runs that have no session id into conversations."""

    # Shared by every run that could belong to the same conversation.
    family: int
    # The digest of the conversation before this run's input. None for a first turn.
    history: int | None
    # The digest of the conversation up to and including this run's answer. None if there was no answer.
    transcript: int | None


@dataclass(slots=True, kw_only=True)
class RunSummary:
    """What a stored run's row holds: enough for lists and simple rules, without reading a span."""

    run_id: str
    name: str | None
    session_id: str | None
    user_id: str | None
    status: RunStatus
    occurred_at: datetime | None
    duration_ms: float | None
    input: str | None
    output: str | None
    # The root span is sent last, so a run without one may still be in progress.
    has_root: bool
    span_count: int
    model_calls: int
    error_steps: int
    input_tokens: int | None
    output_tokens: int | None
    # One name for each call, in order. None if the trace shows no agent activity, since the agent may then
    # have made calls that were not recorded.
    tool_names: list[str] | None
    # Tools that the model asked for and no span records, in a trace that has other tool spans. They may have
    # run, and they are not among the calls. None if there are none.
    unrecorded_calls: list[str] | None = None
    # Negative if any feedback is, else positive if any is, else neutral; None without feedback.
    sentiment: Sentiment | None
    attributes: dict[str, Any]
    thread: ThreadKeys | None


@dataclass(slots=True, kw_only=True)
class RunWithCalls(RunSummary):
    """A summary with its tool calls. That is enough for a trajectory rule, and much quicker to build."""

    tool_calls: list[ToolCall]


@dataclass(slots=True, kw_only=True)
class Run(RunSummary):
    messages: list[Message]
    tool_calls: list[ToolCall]
    # Depth first, children by start time.
    steps: list[Step]
    feedback: list[Feedback]
    orphan_spans: int
    missing: list[Gap]
