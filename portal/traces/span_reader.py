"""What a dialect must say about one span. Text here is still raw; it is made safe on its way into a Run."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from portal.traces.run import Feedback, Image, Role, ToolRequest
from portal.traces.span import Span

# A chain is framework glue. An aside, such as a guardrail, works beside the conversation.
# A plain span belongs to no agent convention: an HTTP request, a database query.
SpanKind = Literal["agent", "chain", "model", "tool", "retrieval", "aside", "evaluator", "plain"]


@dataclass(slots=True)
class RawMessage:
    """One message, as a model or an agent was given it or gave it."""

    role: Role
    text: str | None
    images: list[Image] = field(default_factory=list)
    requests: list[ToolRequest] = field(default_factory=list)
    call_id: str | None = None
    # On a tool message, that the result is marked as an error.
    failed: bool = False


@dataclass(slots=True)
class RawConversation:
    """A whole conversation, as a chat transcript holds it."""

    messages: list[RawMessage]
    # Whether words were left out because it is not certain who said them.
    unknown_speaker: bool = False
    # Whether something looks like a tool call, and names no tool.
    unread_call: bool = False


@dataclass(slots=True)
class ToolDefinition:
    name: str
    description: str | None
    # A JSON Schema, as recorded.
    parameters: dict[str, Any] | None
    # From MCP's annotations: readOnlyHint, but False if destructiveHint is true.
    read_only: bool | None = None


@dataclass(slots=True, kw_only=True)
class RawToolCall:
    """What a tool span recorded of its call."""

    arguments: Any
    result: Any
    call_id: str | None
    error: str | None = None


@dataclass(slots=True)
class Rating:
    feedback: Feedback
    score_was_unusable: bool


class SpanReader(ABC):
    """Each answer is worked out only when asked for, since a summary needs few of them."""

    # Attribute keys that belong to the dialect and not to the application.
    prefixes: ClassVar[tuple[str, ...]]
    # Where the dialect files the application's own attributes, its session id and its user id.
    metadata_prefixes: ClassVar[tuple[str, ...]] = ()
    session_keys: ClassVar[tuple[str, ...]] = ()
    user_keys: ClassVar[tuple[str, ...]] = ()
    # True if a wrapper's model calls always get spans. With none here, its tokens are on another trace.
    always_traces_its_calls = False
    may_be_a_tool = False

    def __init__(self, span: Span, kind: SpanKind) -> None:
        self.span = span
        self.kind = kind
        self.attributes = span.attributes

    @staticmethod
    @abstractmethod
    def kind_of(span: Span) -> SpanKind | None:
        """None for a span of another dialect."""

    def inputs(self) -> list[RawMessage]:
        return []

    def outputs(self) -> list[RawMessage]:
        return []

    def conversation(self) -> RawConversation | None:
        """Every message, when this one span stands for a whole conversation."""
        return None

    def model(self) -> str | None:
        return None

    def tokens(self) -> tuple[int | None, int | None]:
        """Input and output tokens."""
        return None, None

    def tool_name(self) -> str:
        return self.span.name

    def execution(self) -> RawToolCall:
        return RawToolCall(arguments=None, result=None, call_id=None)

    def definitions(self) -> list[ToolDefinition]:
        """The tools that a model or an agent was offered, or the one that a tool span describes."""
        return []

    def tool_metadata(self) -> Any:
        """What the framework holds about a tool span's tool. LangChain keeps MCP annotations there."""
        return self.attributes.get("metadata")

    def documents(self) -> list[str]:
        return []

    def ratings(self) -> list[Rating]:
        return []

    def error(self) -> str | None:
        # Libraries such as queues record exceptions that they expect and handle.
        is_plumbing = self.kind == "plain" and self.span.parent_span_id is not None
        return None if is_plumbing and not self.span.has_error_status else self.span.error()

    def session_id(self) -> str | None:
        """For a session id that takes more than a key to read."""
        return None

    def raw_exchange(self) -> tuple[str | None, str | None]:
        """The input and output as recorded, for an agent whose data has no known shape."""
        return None, None

    def only_carries_feedback(self) -> bool:
        if self.kind not in ("evaluator", "chain", "plain") or not self.ratings():
            return False
        return self.kind == "evaluator" or self.raw_exchange() == (None, None)
