"""The operations that list, count, read and export runs and conversations."""

from collections.abc import Sequence
from datetime import datetime
from itertools import accumulate
from typing import Any, Self

from django.db.models import Count, QuerySet, Sum
from django.utils import timezone
from pydantic import BaseModel, Field

from portal.core.actors import Actor
from portal.core.pagination import Paged, Pagination, page_of
from portal.core.registry.arguments import Arguments
from portal.core.registry.operation import Read, register
from portal.core.scopes import Scope
from portal.runs import storage
from portal.runs.erasure.tombstones import erased_conversation_alias, refuse_erased
from portal.runs.filters import (
    RunFilter,
    Text,
    count_unfilterable,
    filter_conversations,
    filter_runs,
    first_of_each_conversation,
    record_listed,
    unfilterable_warning,
)
from portal.runs.links import conversation_path, run_path
from portal.runs.models import StoredFragment, StoredRun, UnindexedRun
from portal.runs.storage import conversations_by_id, find_conversation, find_run, load_run
from portal.runs.tallies.queries import period_ending, read_run_figures
from portal.runs.tallies.shares import KEPT, SPANS
from portal.traces.otlp import json_line
from portal.traces.run import Feedback, Gap, Message, RunStatus, RunSummary, Sentiment, Step, ToolCall

# Below this many runs, counting the rows is faster than correcting the stored sums for recent changes.
LEAST_TO_READ_FROM_SUMS = 10_000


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


class RunQuery(Paged, RunFilter):
    pass


def page_of_runs(actor: Actor, query: RunQuery) -> tuple[list[StoredRun], Pagination]:
    return page_of(filter_runs(actor, query, partial=True).defer("span_keys"), actor, query, "occurred_at")


def page_of_conversations(actor: Actor, query: RunQuery) -> tuple[list[list[StoredRun]], Pagination]:
    firsts = first_of_each_conversation(filter_conversations(actor, query, partial=True)).only(
        "conversation_id", "occurred_at"
    )
    rows, pagination = page_of(firsts, actor, query, "occurred_at")
    whole = conversations_by_id(actor.project, [row.conversation_id for row in rows])
    return [whole[row.conversation_id] for row in rows if row.conversation_id in whole], pagination


def unsearchable_runs(actor: Actor, query: RunFilter) -> int | None:
    """How many runs the search index does not cover yet, or None if the query searches no text."""
    return UnindexedRun.of(actor.project).values("run").distinct().count() if query.q else None


def _filtered(actor: Actor, query: RunFilter, listed: Sequence[StoredRun]) -> dict[str, Any]:
    record_listed(actor, query, listed)
    hidden = count_unfilterable(actor, query)
    return {"hidden": hidden, "warning": unfilterable_warning(hidden)}


class RunListing(BaseModel):
    hidden: int = Field(description="Runs that a filter on scores leaves out, since you are blind to them.")
    warning: str | None
    pagination: Pagination
    unindexed_runs: int | None = Field(description="With `q`: the new runs that search does not cover yet.")


class Runs(RunListing):
    runs: list[RunView]


@register
class ListRuns(Read[RunQuery, Runs]):
    """List runs, newest first."""

    name = "list_runs"
    route = "/runs"
    command = "runs list"
    scopes = (Scope.TRACES_READ,)
    columns = ("run_id", "occurred_at", "status", "input")

    def read(self, actor: Actor, arguments: RunQuery) -> Runs:
        rows, pagination = page_of_runs(actor, arguments)
        return Runs(
            runs=[RunView.of(actor, row) for row in rows],
            **_filtered(actor, arguments, rows),
            pagination=pagination,
            unindexed_runs=unsearchable_runs(actor, arguments),
        )


class RunRef(Arguments):
    run_id: Text


@register
class GetRun(Read[RunRef, FullRunView]):
    """Read one run, with its messages, tool calls and steps."""

    name = "get_run"
    route = "/runs/{run_id}"
    command = "runs get"
    scopes = (Scope.TRACES_READ,)

    def read(self, actor: Actor, arguments: RunRef) -> FullRunView:
        row = find_run(actor.project, arguments.run_id)
        refuse_erased([row])
        return FullRunView.of(actor, row, load_run(row))


class RunCounts(BaseModel):
    runs: int
    spans: int


@register
class CountRuns(Read[RunFilter, RunCounts]):
    """Count the stored runs and their spans."""

    name = "count_runs"
    route = "/run-counts"
    command = "runs count"
    scopes = (Scope.TRACES_READ,)

    def read(self, actor: Actor, arguments: RunFilter) -> RunCounts:
        runs = filter_runs(actor, arguments)
        unfiltered = not arguments.model_dump(exclude_none=True)
        if unfiltered and StoredRun.of(actor.project)[LEAST_TO_READ_FROM_SUMS:].exists():
            figures = read_run_figures(actor.project, period_ending(timezone.now(), 1))
            return RunCounts(runs=figures.count_ever(KEPT), spans=figures.count_ever(SPANS))
        return RunCounts(**runs.aggregate(runs=Count("pk"), spans=Sum("span_count", default=0)))


class Conversations(RunListing):
    conversations: list[ConversationView]


@register
class ListConversations(Read[RunQuery, Conversations]):
    """List the conversations that hold a matching run, newest first."""

    name = "list_conversations"
    route = "/conversations"
    command = "conversations list"
    scopes = (Scope.TRACES_READ,)
    columns = ("conversation_id", "occurred_at", "turns", "input")

    def read(self, actor: Actor, arguments: RunQuery) -> Conversations:
        conversations, pagination = page_of_conversations(actor, arguments)
        return Conversations(
            conversations=[ConversationView.of(actor, rows) for rows in conversations],
            **_filtered(actor, arguments, [row for rows in conversations for row in rows]),
            pagination=pagination,
            unindexed_runs=unsearchable_runs(actor, arguments),
        )


class ConversationRef(Arguments):
    conversation_id: Text


@register
class GetConversation(Read[ConversationRef, ConversationView]):
    """Read one conversation, with the ids of its runs in order."""

    name = "get_conversation"
    route = "/conversations/{path:conversation_id}"
    command = "conversations get"
    scopes = (Scope.TRACES_READ,)

    def read(self, actor: Actor, arguments: ConversationRef) -> ConversationView:
        name = erased_conversation_alias(actor.project, arguments.conversation_id)
        rows = find_conversation(actor.project, name or arguments.conversation_id)
        if all(row.erased_at for row in rows):
            refuse_erased(rows)
        return ConversationView.of(actor, rows)


# A page is built in memory. It holds at least one run, however large.
BYTES_A_PAGE = 8 * 2**20


class TraceExportQuery(Paged, RunFilter):
    limit: int = Field(200, ge=1, le=1000, description="The most runs on a page.")


class ExportedTraces(BaseModel):
    content: str = Field(description="Join the pages' contents to get the file.")
    pagination: Pagination


@register
class ExportTraces(Read[TraceExportQuery, ExportedTraces]):
    """Export each conversation that holds a matching run, whole, as OTLP JSON lines that `import` reads."""

    name = "export_traces"
    route = "/trace-export"
    command = "traces export"
    scopes = (Scope.TRACES_READ,)

    def read(self, actor: Actor, arguments: TraceExportQuery) -> ExportedTraces:
        runs = _whole_conversations(actor, arguments).only("occurred_at", "span_bytes")
        rows, pagination = page_of(runs, actor, arguments, "occurred_at")
        fitting = max(1, sum(size <= BYTES_A_PAGE for size in accumulate(row.span_bytes for row in rows)))
        if fitting < len(rows):
            rows, pagination = page_of(
                runs, actor, arguments.model_copy(update={"limit": fitting}), "occurred_at"
            )
        record_listed(actor, arguments, rows)
        lines: dict[int, list[str]] = {row.pk: [] for row in rows}
        fragments = StoredFragment.objects.filter(run_id__in=list(lines)).order_by("revision")
        for pk, data in fragments.values_list("run_id", "data"):
            lines[pk].append(json_line(storage.decode_fragment(data)))
        return ExportedTraces(content="".join(map("".join, lines.values())), pagination=pagination)


def _whole_conversations(actor: Actor, wanted: TraceExportQuery) -> QuerySet[StoredRun]:
    """Every run of each matching conversation, since a scene needs all of a conversation's turns."""
    matching = filter_conversations(actor, wanted)
    if not wanted.model_dump(exclude={"limit", "cursor"}, exclude_none=True):
        return matching
    chosen = matching.values("conversation_id")
    return StoredRun.of(actor.project).filter(erased_at=None, conversation_id__in=chosen)
