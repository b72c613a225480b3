"""Stores the spans of one OTLP request. When this returns, they are on disk and can be read."""

from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from django.db import transaction
from django.db.models import Exists, OuterRef
from django.utils import timezone
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from portal.core.actors import Actor
from portal.core.audit import INGEST, audit
from portal.core.inserting import insert_rows
from portal.core.models import Project
from portal.core.scopes import Scope
from portal.runs import codec
from portal.runs.loading import load_spans
from portal.runs.models import StoredFragment, StoredRun, UnindexedRun
from portal.runs.revisions import only_adds_feedback, with_earlier_attributes
from portal.runs.stitching import restitch
from portal.traces.build import summarise
from portal.traces.conversations import session_conversation_id
from portal.traces.fragments import Fragment, split_by_trace
from portal.traces.run import RunSummary
from portal.traces.span import Span
from replayproof.common.refusals import Refusal

MOST_SPANS_A_RUN = 50_000
MOST_BYTES_A_RUN = 256 * 2**20
SPAN_KEY_BYTES = 12
# Keeps each transaction, and so each wait behind it, short.
RUNS_A_TRANSACTION = 500

_REBUILT_COLUMNS = [
    column.name for column in StoredRun._meta.fields if column.name not in ("id", "project", "run_id")
]


@dataclass
class Outcome:
    added: int = 0
    rejected: int = 0
    reasons: list[str] = field(default_factory=list)

    def reject_oversized(self, fragment: Fragment) -> None:
        self.reject(
            fragment, f"A run holds at most {MOST_SPANS_A_RUN:,} spans and {MOST_BYTES_A_RUN >> 20} MiB."
        )

    def reject(self, fragment: Fragment, reason: str) -> None:
        self.rejected += len(fragment.keys)
        if reason not in self.reasons:
            self.reasons.append(reason)


@dataclass
class _Addition:
    """A run's row as it would be with a fragment added, and that fragment ready to store."""

    row: dict[str, Any]
    fragment: Fragment
    data: bytes


def ingest(actor: Actor, request: ExportTraceServiceRequest) -> Outcome:
    actor.require([Scope.TRACES_WRITE])
    batch = split_by_trace(request)
    outcome = Outcome(rejected=batch.rejected, reasons=list(batch.reasons))
    # Every request takes its locks in this order, so none waits for one that waits for it.
    run_ids = sorted(batch.fragments)
    for start in range(0, len(run_ids), RUNS_A_TRANSACTION):
        # Most runs arrive whole, so build each as if it were new, before taking any lock.
        arrivals = {}
        for run_id in run_ids[start : start + RUNS_A_TRANSACTION]:
            if addition := _add(actor.project, run_id, batch.fragments[run_id], None, []):
                arrivals[run_id] = addition
            else:
                outcome.reject_oversized(batch.fragments[run_id])
        families = _store(actor, arrivals, outcome)
        restitch(actor.project, families)
    return outcome


@transaction.atomic
def ingest_trial(project: Project, replay_id: UUID, request: ExportTraceServiceRequest) -> StoredRun | None:
    """One whole trace, which joins no conversation and never grows. None if it passes a run's limits."""
    ((run_id, fragment),) = split_by_trace(request).fragments.items()
    if not (addition := _add(project, run_id, fragment, None, [])):
        return None
    row = StoredRun(**addition.row)
    row.replay_id, row.conversation_id, row.thread_family = replay_id, run_id, None
    row.save()
    StoredFragment.objects.create(run=row, revision=row.revision, data=addition.data)
    UnindexedRun(project=project, run=row).save()
    return row


@transaction.atomic
def read_again(row: StoredRun, summary: RunSummary) -> None:
    """For a run whose spans now read otherwise. It becomes a new revision, so its results go stale."""
    columns = StoredRun.columns_for(summary)
    kept = ("occurred_at", "thread_family", "thread_history", "thread_transcript")
    changes = {name: value for name, value in columns.items() if name not in kept}
    unchanged = StoredRun.across_projects.filter(pk=row.pk, revision=row.revision, erased_at=None)
    if unchanged.update(**changes, revision=row.revision + 1, grew_at=timezone.now()):
        row.revision += 1
        StoredFragment.objects.create(run=row, revision=row.revision, data=codec.encode(b""))


@transaction.atomic
def _store(actor: Actor, arrivals: dict[str, _Addition], outcome: Outcome) -> set[int]:
    """Returns the thread families of the runs, before and after."""
    project = actor.project
    insert_rows(StoredRun, [each.row for each in arrivals.values()], skip_conflicts=True)
    # Tombstones apart, a committed row has a fragment, so one without is the row that was just inserted.
    locked = (
        StoredRun.of(project)
        .filter(run_id__in=list(arrivals))
        .select_for_update(no_key=True)
        .order_by("run_id")
        .values_list("pk", "run_id", "erased_at", Exists(StoredFragment.objects.filter(run=OuterRef("pk"))))
    )
    if len(locked) < len(arrivals):
        raise Refusal("unavailable", "Retention has just deleted one of these runs. Send them again.", 503)
    additions, known = [], []
    for pk, run_id, erased_at, existed in locked:
        if erased_at:
            outcome.reject(arrivals[run_id].fragment, "The run was erased, and takes no more spans.")
        elif existed:
            known.append(pk)
        else:
            arrivals[run_id].row["id"] = pk
            additions.append(arrivals[run_id])
    earlier = list(StoredRun.of(project).filter(pk__in=known))
    additions += _grow(project, earlier, arrivals, outcome)

    if additions:
        insert_rows(
            StoredFragment,
            [
                {"run_id": each.row["id"], "revision": each.row["revision"], "data": each.data}
                for each in additions
            ],
        )
        insert_rows(
            UnindexedRun, [{"project_id": project.pk, "run_id": each.row["id"]} for each in additions]
        )
        spans = sum(len(each.fragment.keys) for each in additions)
        outcome.added += spans
        audit(actor, INGEST, f"Stored {spans:,} new span(s) of {len(additions):,} run(s).")
    # Unchanged runs too: their sender may be retrying a request that died before it was stitched.
    families = [*(row.thread_family for row in earlier), *(each.row["thread_family"] for each in additions)]
    return {family for family in families if family is not None}


def _grow(
    project: Project, rows: list[StoredRun], arrivals: dict[str, _Addition], outcome: Outcome
) -> list[_Addition]:
    unseen = {row.pk: arrivals[row.run_id].fragment.without(_span_keys(row)) for row in rows}
    growing = [row for row in rows if unseen[row.pk].keys]
    additions = []
    for row, stored_spans in zip(growing, load_spans(growing), strict=True):
        if row.replay_id:
            outcome.reject(unseen[row.pk], "The trace id is that of a replay's trial, which cannot change.")
        elif addition := _add(project, row.run_id, unseen[row.pk], row, stored_spans):
            additions.append(addition)
        else:
            outcome.reject_oversized(unseen[row.pk])
    # An upsert, because bulk_update builds a CASE for every column of every row.
    StoredRun.across_projects.bulk_create(
        [StoredRun(**each.row) for each in additions],
        update_conflicts=True,
        unique_fields=["id"],
        update_fields=_REBUILT_COLUMNS,
    )
    return additions


def _add(
    project: Project, run_id: str, fragment: Fragment, stored: StoredRun | None, stored_spans: list[Span]
) -> _Addition | None:
    """None if the run would pass its limits."""
    protobuf = fragment.to_bytes()
    keys = (bytes(stored.span_keys) if stored else b"") + b"".join(fragment.keys)
    size = (stored.span_bytes if stored else 0) + len(protobuf)
    if len(keys) > MOST_SPANS_A_RUN * SPAN_KEY_BYTES or size > MOST_BYTES_A_RUN:
        return None
    added = fragment.spans()
    summary = summarise(run_id, stored_spans + added)
    if stored:
        summary.attributes = with_earlier_attributes(stored.attributes, summary.attributes)
    is_feedback = bool(stored and summary.sentiment) and only_adds_feedback(stored_spans, added)
    row = StoredRun.columns_for(summary) | {
        "project_id": project.pk,
        "revision": stored.revision + 1 if stored else 1,
        "feedback_revisions": stored.feedback_revisions + is_feedback if stored else 0,
        "span_keys": keys,
        "span_bytes": size,
        "grew_at": timezone.now(),
        "conversation_id": _conversation_id(summary, stored),
    }
    if stored:
        row["id"] = stored.pk
    return _Addition(row, fragment, codec.encode(protobuf))


def _conversation_id(summary: RunSummary, stored: StoredRun | None) -> str:
    if summary.session_id:
        return session_conversation_id(summary.session_id)
    # A run that continues another stays where it is until `restitch` has looked.
    continues = summary.thread is not None and summary.thread.history is not None
    return stored.conversation_id if stored and continues else summary.run_id


def _span_keys(row: StoredRun) -> set[bytes]:
    keys = bytes(row.span_keys)
    return {keys[start : start + SPAN_KEY_BYTES] for start in range(0, len(keys), SPAN_KEY_BYTES)}
