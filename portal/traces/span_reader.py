"""The base class of every dialect, and the values that it reads from one span, including ratings.

Text in these values is raw. It is made safe for storage when it is put into a `Run`.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from portal.traces.run import Feedback, Image, Role, Sentiment, ToolRequest
from portal.traces.span import Span
from portal.traces.values import as_name, as_number, as_text, indexed, safe_optional

# A chain is a framework's own wrapper. An aside, such as a guardrail, works beside the conversation. A plain
# span follows no agent convention, like an HTTP request or a database query.
SpanKind = Literal["agent", "chain", "model", "tool", "retrieval", "aside", "evaluator", "plain"]


@dataclass(slots=True)
class RawMessage:
    role: Role
    text: str | None
    images: list[Image] = field(default_factory=list)
    requests: list[ToolRequest] = field(default_factory=list)
    call_id: str | None = None
    failed: bool = False


@dataclass(slots=True)
class RawConversation:
    messages: list[RawMessage]
    # Whether words were left out because it is not certain who said them.
    unknown_speaker: bool = False
    # Whether something looks like a tool call, and names no tool.
    unread_call: bool = False


@dataclass(slots=True)
class ToolDefinition:
    name: str
    description: str | None
    parameters: dict[str, Any] | None
    # From MCP's annotations: readOnlyHint, but False if destructiveHint is true.
    read_only: bool | None = None


@dataclass(slots=True, kw_only=True)
class RawToolCall:
    arguments: Any
    result: Any
    call_id: str | None
    error: str | None = None


@dataclass(slots=True)
class Rating:
    feedback: Feedback
    score_was_unusable: bool


class SpanReader(ABC):
    """Reads one span in one dialect. Nothing is parsed until it is asked for, as a summary needs little."""

    # Attribute keys that belong to the dialect and not to the application.
    prefixes: ClassVar[tuple[str, ...]]
    # The keys under which the dialect puts the application's own attributes, session id and user id.
    metadata_prefixes: ClassVar[tuple[str, ...]] = ()
    session_keys: ClassVar[tuple[str, ...]] = ()
    user_keys: ClassVar[tuple[str, ...]] = ()
    # True if every model call of a wrapper span gets a span of its own. If the trace then has no model span,
    # the wrapper's tokens are counted on another trace.
    always_traces_its_calls = False
    # True if the span could be a tool call although it is not marked as one.
    may_be_a_tool = False

    def __init__(self, span: Span, kind: SpanKind) -> None:
        self.span = span
        self.kind = kind
        self.attributes = span.attributes

    @staticmethod
    @abstractmethod
    def kind_of(span: Span) -> SpanKind | None:
        """The span's kind, or None if the span is in another dialect."""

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

    def tool_call(self) -> RawToolCall:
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
        """Override this where the session id cannot be read by one of `session_keys`."""
        return None

    def raw_exchange(self) -> tuple[str | None, str | None]:
        """The input and output as recorded, for an agent whose data has no known shape."""
        return None, None

    def only_carries_feedback(self) -> bool:
        if self.kind not in ("evaluator", "chain", "plain") or not self.ratings():
            return False
        return self.kind == "evaluator" or self.raw_exchange() == (None, None)


_POSITIVE_LABELS = {"thumbs_up", "thumbsup", "👍", "upvote", "like", "liked", "good", "pass", "passed"}
_POSITIVE_LABELS |= {"helpful", "correct", "relevant", "factual", "satisfied", "resolved"}
_NEGATIVE_LABELS = {"thumbs_down", "thumbsdown", "👎", "downvote", "dislike", "disliked", "bad", "fail"}
_NEGATIVE_LABELS |= {"failed", "unhelpful", "not_helpful", "incorrect", "irrelevant", "hallucinated"}
_NEGATIVE_LABELS |= {"toxic", "unsatisfied", "dissatisfied", "unresolved"}
# A score has no direction of its own: 1 is good for "helpful" and bad for "hallucination".
_HIGHER_IS_BETTER = re.compile(r"(user_)?(feedback|thumbs?(_up)?(_down)?|vote|helpful(ness)?|correct(ness)?)")
_YES_OR_NO: dict[Any, Sentiment] = {
    **dict.fromkeys((1, "yes", "true", "up", "positive"), "positive"),
    **dict.fromkeys((0, -1, "no", "false", "down", "negative"), "negative"),
}
ANNOTATIONS = {
    f"{scope}{noun}s.": noun for scope in ("", "trace.", "session.") for noun in ("annotation", "evaluation")
}
# Indexes start at zero and a name is required, so these keys say cheaply that a span holds feedback.
_FIRST_KEYS = frozenset(
    f"{prefix}0.{noun}.{field}"
    for prefix, noun in ANNOTATIONS.items()
    for field in ("name", "score", "label")
)


def rating(*, name: Any, score: Any, label: Any, comment: Any, source: Any) -> Rating:
    name, label, number = safe_optional(as_name(name)), safe_optional(as_text(label)), as_number(score)
    feedback = Feedback(
        name=name,
        score=number,
        label=label,
        comment=safe_optional(as_text(comment)),
        source=safe_optional(as_name(source)),
        sentiment=_sentiment(_word(name), _word(label), number),
    )
    return Rating(feedback, score_was_unusable=score is not None and number is None)


def ratings_on(span: Span) -> list[Rating]:
    """Reads GenAI's evaluation events and OpenInference's annotations, which any dialect's span may have."""
    found = _in_events(span) if span.events else []
    if _FIRST_KEYS.isdisjoint(span.attributes):
        return found
    return found + [
        rating(
            name=item.get(f"{noun}.name"),
            score=item.get(f"{noun}.score"),
            label=item.get(f"{noun}.label"),
            comment=item.get(f"{noun}.explanation"),
            source=item.get(f"{noun}.annotator_kind"),
        )
        for prefix, noun in ANNOTATIONS.items()
        for item in indexed(span.attributes, prefix)
    ]


def _in_events(span: Span) -> list[Rating]:
    return [
        rating(
            name=event.attributes.get("gen_ai.evaluation.name"),
            score=event.attributes.get("gen_ai.evaluation.score.value"),
            label=event.attributes.get("gen_ai.evaluation.score.label"),
            comment=event.attributes.get("gen_ai.evaluation.explanation"),
            source=None,
        )
        for event in span.events
        if event.name == "gen_ai.evaluation.result"
    ]


def overall_sentiment(feedback: Iterable[Feedback]) -> Sentiment | None:
    seen = {item.sentiment for item in feedback}
    worst_first: tuple[Sentiment, ...] = ("negative", "positive", "neutral")
    return next((sentiment for sentiment in worst_first if sentiment in seen), None)


def _word(text: str | None) -> str:
    return re.sub(r"[\s.-]+", "_", (text or "").strip().lower())


def _sentiment(name: str, label: str, score: float | None) -> Sentiment:
    if label in _NEGATIVE_LABELS:
        return "negative"
    if label in _POSITIVE_LABELS:
        return "positive"
    if _HIGHER_IS_BETTER.fullmatch(name):
        return _YES_OR_NO.get(label) or _YES_OR_NO.get(score, "neutral")
    return "neutral"
