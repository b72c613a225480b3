"""Builds a `RunSummary` from spans, including the application's own attributes."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

from portal.traces.conversations import thread_keys
from portal.traces.dialects import CONVENTION_PREFIXES, METADATA_PREFIXES, SESSION_KEYS, USER_KEYS
from portal.traces.run import RunStatus, RunSummary
from portal.traces.span import Span
from portal.traces.span_reader import overall_sentiment
from portal.traces.tool_calls import tool_names, tool_spans, unrecorded_calls
from portal.traces.transcript import read_transcript, whole_conversation
from portal.traces.tree import ModelCallIndex, Node, build_tree
from portal.traces.values import as_name, as_text, safe_optional, safe_text, safe_value, structured

MAX_ATTRIBUTES = 64
MAX_ATTRIBUTE_CHARACTERS = 1024
MAX_TOTAL_CHARACTERS = 8192

_NOT_THE_APPLICATIONS = (
    *CONVENTION_PREFIXES,
    *(
        "telemetry.",
        "otel.",
        "process.",
        "os.",
        "thread.id",
        "thread.name",
        "code.",
        "exception.",
        "error.type",
    ),
    *("http.", "url.", "net.", "network.", "server.", "client.address", "client.port", "user_agent."),
    *("db.", "rpc.", "messaging.", "session.id", "user.id", "enduser.id"),
    # LangChain's own bookkeeping, which it files under `metadata`.
    *("ls_", "lc_versions", "lc_tool_call_id", "langgraph_", "checkpoint_ns"),
)

_EPOCH = datetime.fromtimestamp(0, UTC)
_MAX_BIGINT = 2**63 - 1


def summarise(run_id: str, spans: list[Span]) -> RunSummary:
    return RunOutline(spans).summary(run_id)


class RunOutline:
    """What both a summary and a whole run are built from: the tree, the calls and the transcript."""

    def __init__(self, spans: list[Span]) -> None:
        self.nodes = build_tree(spans)
        self.work = [node for node in self.nodes if node.is_work]
        self.models = ModelCallIndex(self.work)
        self.tools = tool_spans(self.work)
        self.conversation = said = self.work[0].reader.conversation() if self.work else None
        # The single span of a run that came from a chat transcript. None for any other run.
        self.transcript_span = None if said is None else self.work[0]
        self.transcript = (
            read_transcript(self.work, self.models) if said is None else whole_conversation(said.messages)
        )
        self.attributes, self.attributes_left_out = own_attributes(self.work)
        self.ratings = [rating for node in self.nodes for rating in node.ratings]
        self.has_agent_activity = any(
            node.kind in ("agent", "chain", "model", "tool", "retrieval") for node in self.work
        )

    def summary(self, run_id: str) -> RunSummary:
        work, models = self.work, self.models
        start, end = _first_start(work), max((node.span.end for node in work), default=0)
        occurred = start or _first_start(self.nodes)
        root = next((node for node in work if node.span.parent_span_id is None), work[0] if work else None)
        if self.transcript_span:
            replies = [said for said in self.transcript.messages if said.role == "assistant" or said.requests]
        else:
            replies = [said for call in models.calls for said in models.with_messages(call).outputs]
        return RunSummary(
            run_id=run_id,
            name=safe_optional(root.span.name or None) if root else None,
            session_id=safe_optional(self._session_id()),
            user_id=safe_optional(self._user_id()),
            status=RunStatus.FAILED if self.failed() else RunStatus.COMPLETED,
            occurred_at=_EPOCH + timedelta(microseconds=occurred // 1000) if occurred else None,
            duration_ms=(end - start) / 1e6 if 0 < start <= end else None,
            input=safe_optional(self.transcript.input),
            output=safe_optional(self.transcript.output),
            has_root=root is not None and root.span.parent_span_id is None,
            span_count=len(self.nodes),
            # A replay's trial is a transcript too, but one with times and a span for each model call.
            model_calls=len(replies if self.transcript_span and not start else models.calls),
            error_steps=sum(node.error is not None for node in work),
            input_tokens=_token_total(models.input_tokens),
            output_tokens=_token_total(models.output_tokens),
            tool_names=tool_names(self.tools, replies) if self.has_agent_activity else None,
            unrecorded_calls=None if self.transcript_span else unrecorded_calls(self.tools, replies) or None,
            sentiment=overall_sentiment(rating.feedback for rating in self.ratings),
            attributes=self.attributes,
            thread=None if self.transcript_span else thread_keys(self.transcript),
        )

    def failed(self) -> bool:
        """Whether the root span ended in an error, or the agent or its model did and never recovered."""
        errors = [node for node in self.work if node.error and node.top_level]
        if any(node.span.parent_span_id is None and not self._is_only_transport(node) for node in errors):
            return True
        fatal = [node.span.end for node in errors if node.kind in ("agent", "chain", "model")]
        if not fatal or self.transcript.delivered:
            return False
        recovered = (call.span.end for call in self.models.calls if call.top_level and not call.error)
        return max(fatal) >= max(recovered, default=0)

    def _is_only_transport(self, node: Node) -> bool:
        is_http = node.kind == "plain" and any(key.startswith("http.") for key in node.span.attributes)
        return is_http and self.transcript.output is not None

    def _user_id(self) -> str | None:
        return (
            _first_named(self.work, "user.id")
            or _first_named(self.work, "enduser.id")
            or _first_of_any(self.work, USER_KEYS)
        )

    def _session_id(self) -> str | None:
        own_names = (node.reader.session_id() for node in self.work)
        return (
            _first_named(self.work, "session.id")
            or next(filter(None, own_names), None)
            or _first_of_any(self.work, SESSION_KEYS)
            or _first_named(self.nodes, "session.id")
        )


def _token_total(tokens: dict[Node, int]) -> int | None:
    return min(sum(tokens.values()), _MAX_BIGINT) if tokens else None


def _first_start(nodes: list[Node]) -> int:
    return min((node.span.start for node in nodes if node.span.start), default=0)


def _first_of_any(nodes: list[Node], keys: tuple[str, ...]) -> str | None:
    holders = [node for node in nodes if not node.span.attributes.keys().isdisjoint(keys)]
    return next(filter(None, (_first_named(holders, key) for key in keys)), None) if holders else None


def _first_named(nodes: list[Node], key: str) -> str | None:
    for node in nodes:
        if name := as_name(node.span.attributes.get(key, node.span.resource.get(key))):
            return name
    return None


def own_attributes(work: list[Node]) -> tuple[dict[str, Any], int]:
    """Returns the application's attributes that fit, and how many did not. An outer span's value wins."""
    kept: dict[str, Any] = {}
    left_out = set()
    room = MAX_TOTAL_CHARACTERS
    for key, value in _outermost_first(work):
        key = safe_text(key)
        if key in kept or key in left_out:
            continue
        if len(kept) == MAX_ATTRIBUTES:
            left_out.add(key)
            continue
        value = safe_value(value)
        size = len(key) + len(as_text(value) or "")
        if size > min(room, MAX_ATTRIBUTE_CHARACTERS):
            left_out.add(key)
        else:
            kept[key] = value
            room -= size
    return kept, len(left_out)


def _outermost_first(work: list[Node]) -> Iterator[tuple[str, Any]]:
    nodes = sorted(work, key=lambda node: (node.depth, node.span.parent_span_id is not None))
    seen: set[str] = set()
    metadata_before = None
    for attributes in _by_service(nodes):
        fresh = attributes.keys() - seen
        seen |= fresh
        for key in sorted([key for key in fresh if not key.startswith(_NOT_THE_APPLICATIONS)]):
            if key.startswith(METADATA_PREFIXES):
                own = next(key.removeprefix(prefix) for prefix in METADATA_PREFIXES if key.startswith(prefix))
                if not own.startswith(_NOT_THE_APPLICATIONS):
                    yield own, attributes[key]
            elif key != "metadata":
                yield key.removeprefix("metadata."), attributes[key]
        if (metadata := attributes.get("metadata")) and metadata != metadata_before:
            metadata_before = metadata
            if isinstance(fields := structured(metadata), dict):
                yield from (item for item in fields.items() if not item[0].startswith(_NOT_THE_APPLICATIONS))


def _by_service(nodes: list[Node]) -> Iterator[dict[str, Any]]:
    """Yields the root's service first, so a late span from a newer deployment cannot change the release."""
    resources = {id(node.span.resource): node.span.resource for node in nodes}
    own = {key for key, resource in resources.items() if resource == nodes[0].span.resource}
    for is_own in (True, False):
        yield from (node.span.attributes for node in nodes if (id(node.span.resource) in own) == is_own)
        yield from (resource for key, resource in resources.items() if (key in own) == is_own)
