"""The application's own attributes: what is left once the tracing conventions are taken away."""

from collections.abc import Iterator
from typing import Any

from portal.traces.dialects import CONVENTION_PREFIXES, METADATA_PREFIXES
from portal.traces.tree import Node
from portal.traces.values import as_text, safe_text, safe_value, structured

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


def own_attributes(work: list[Node]) -> tuple[dict[str, Any], int]:
    """The attributes that fit on a run's row, and how many did not."""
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
    """The root's service first, or a late span from a newer deployment could change a run's release."""
    resources = {id(node.span.resource): node.span.resource for node in nodes}
    own = {key for key, resource in resources.items() if resource == nodes[0].span.resource}
    for is_own in (True, False):
        yield from (node.span.attributes for node in nodes if (id(node.span.resource) in own) == is_own)
        yield from (resource for key, resource in resources.items() if (key in own) == is_own)
