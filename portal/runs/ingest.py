"""Receives spans at `POST /v1/traces` and stores them. When `ingest` returns, they are on disk.

Spans of one trace can arrive in any order, in several requests at once, and more than once. So a request
inserts a row for each of its runs unless one exists, locks those rows in the order of their ids, drops the
spans that are already stored, and appends the rest as a fragment. The row's summary is then rebuilt from all
of the run's spans.
"""

import logging
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from django.db import InterfaceError, OperationalError, transaction
from django.db.models import Exists, OuterRef
from django.dispatch import Signal
from django.http import HttpRequest, HttpResponse
from django.utils import timezone
from django.views.decorators.csrf import csrf_exempt
from google.protobuf.json_format import MessageToJson
from google.protobuf.message import Message
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)

from portal.core.actors import Actor, Channel
from portal.core.audit.log import INGEST, audit
from portal.core.authentication import api_actor
from portal.core.bulk import in_batches, insert_rows
from portal.core.models import Project
from portal.core.scopes import Scope
from portal.runs import storage
from portal.runs.models import StoredFragment, StoredRun, UnindexedRun
from portal.runs.storage import load_spans, only_adds_feedback, with_earlier_attributes
from portal.traces import otlp
from portal.traces.conversations import ConversationTurn, session_conversation_id, stitch
from portal.traces.fragments import Fragment, split_by_trace
from portal.traces.limits import UnreadableTraces
from portal.traces.run import RunSummary
from portal.traces.span import Span
from portal.traces.summary import summarise
from replayproof.common.refusals import Refusal
from replayproof.common.text import counted

MOST_SPANS_A_RUN = 50_000
MOST_BYTES_A_RUN = 256 * 2**20
SPAN_KEY_BYTES = 12
# Keeps each transaction short, so that other writers do not wait long.
RUNS_A_TRANSACTION = 500

_REBUILT_COLUMNS = [
    column.name for column in StoredRun._meta.fields if column.name not in ("id", "project", "run_id")
]

_TURN_COLUMNS = (
    "run_id",
    "session_id",
    "user_id",
    "occurred_at",
    "time_recorded",
    "conversation_id",
    "thread_family",
    "thread_history",
    "thread_transcript",
)

# Sent with `stored` and `rejected`, two counts, for each OTLP request that is answered with success.
spans_received = Signal()

JSON = "application/json"
PROTOBUF = "application/x-protobuf"
DECODERS = {JSON: otlp.decode_json, PROTOBUF: otlp.decode_protobuf}

logger = logging.getLogger(__name__)


@csrf_exempt
def receive_traces(request: HttpRequest) -> HttpResponse:
    try:
        return _answer(request, _receive(request))
    except Refusal as refusal:
        return otlp_refusal(request, refusal)
    except (OperationalError, InterfaceError) as error:
        # Senders retry a 503 and drop their spans on a 500.
        logger.warning("Traces were not stored: the database is unavailable (%s).", type(error).__name__)
        return otlp_refusal(
            request, Refusal("unavailable", "The spans were not stored. Send them again.", 503)
        )


def _receive(request: HttpRequest) -> ExportTraceServiceResponse:
    if request.method != "POST":
        raise Refusal("method_not_allowed", "Send traces with POST.", 405)
    actor = api_actor(request, Channel.OTLP)
    actor.require([Scope.TRACES_WRITE])
    outcome = ingest(actor, _decode(request))
    spans_received.send(None, stored=outcome.added, rejected=outcome.rejected)
    response = ExportTraceServiceResponse()
    if outcome.rejected:
        response.partial_success.rejected_spans = outcome.rejected
        response.partial_success.error_message = " ".join(outcome.reasons)
    return response


def _decode(request: HttpRequest) -> ExportTraceServiceRequest:
    encoding = request.headers.get("Content-Encoding", "").lower()
    if request.content_type not in DECODERS:
        raise Refusal("unsupported_media_type", f"Send {PROTOBUF} or {JSON}.", 415)
    if encoding not in ("", "identity", "gzip"):
        raise Refusal("unsupported_media_type", "Compress with gzip, or not at all.", 415)
    if int(request.META.get("CONTENT_LENGTH") or 0) > otlp.MAX_BODY_BYTES:
        raise Refusal(
            "too_large", f"The body is over {otlp.MAX_BODY_BYTES >> 20} MiB. Send less at once.", 413
        )
    try:
        # `request.body` would apply the much lower size limit of the other routes.
        body = request.read()
        return DECODERS[request.content_type](otlp.decompress(body) if encoding == "gzip" else body)
    except UnreadableTraces as error:
        raise Refusal(error.code, error.message, 413 if error.code == "too_large" else 400) from None


def otlp_refusal(request: HttpRequest, refusal: Refusal) -> HttpResponse:
    response = _answer(request, Status(message=f"{refusal.code}: {refusal.message}"), refusal.status)
    for name, value in refusal.headers.items():
        response[name] = value
    if refusal.status == 405:
        response["Allow"] = "POST"
    return response


def _answer(request: HttpRequest, message: Message, status: int = 200) -> HttpResponse:
    if request.content_type == PROTOBUF:
        return HttpResponse(message.SerializeToString(), PROTOBUF, status)
    return HttpResponse(MessageToJson(message, indent=None), JSON, status)


@dataclass
class IngestOutcome:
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
class _PendingFragment:
    # The run's row as it will be once the fragment is stored.
    row: dict[str, Any]
    fragment: Fragment
    data: bytes


def ingest(actor: Actor, request: ExportTraceServiceRequest) -> IngestOutcome:
    actor.require([Scope.TRACES_WRITE])
    batch = split_by_trace(request)
    outcome = IngestOutcome(rejected=batch.rejected, reasons=list(batch.reasons))
    # Every request takes its locks in this order, which rules out a deadlock.
    for run_ids in in_batches(sorted(batch.fragments), RUNS_A_TRANSACTION):
        # Most runs arrive whole, so build each as if it were new, before taking any lock.
        arrivals = {}
        for run_id in run_ids:
            if addition := _prepare_fragment(actor.project, run_id, batch.fragments[run_id], None, []):
                arrivals[run_id] = addition
            else:
                outcome.reject_oversized(batch.fragments[run_id])
        regroup_conversations(actor.project, _store(actor, arrivals, outcome))
    return outcome


@transaction.atomic
def ingest_trial(project: Project, replay_id: UUID, request: ExportTraceServiceRequest) -> StoredRun | None:
    """Store a trial's whole trace, which joins no conversation and never grows. None if it is too large."""
    ((run_id, fragment),) = split_by_trace(request).fragments.items()
    if not (addition := _prepare_fragment(project, run_id, fragment, None, [])):
        return None
    row = StoredRun(**addition.row)
    row.replay_id, row.conversation_id, row.thread_family = replay_id, run_id, None
    row.save()
    StoredFragment.objects.create(run=row, revision=row.revision, data=addition.data)
    UnindexedRun(project=project, run=row).save()
    return row


@transaction.atomic
def summarise_again(row: StoredRun, summary: RunSummary) -> None:
    """Update a run that this release reads differently. The new revision makes its results stale."""
    columns = StoredRun.columns_for(summary)
    kept = ("occurred_at", "thread_family", "thread_history", "thread_transcript")
    changes = {name: value for name, value in columns.items() if name not in kept}
    unchanged = StoredRun.across_projects.filter(pk=row.pk, revision=row.revision, erased_at=None)
    if unchanged.update(**changes, revision=row.revision + 1, grew_at=timezone.now()):
        row.revision += 1
        StoredFragment.objects.create(run=row, revision=row.revision, data=storage.encode_fragment(b""))


@transaction.atomic
def _store(actor: Actor, arrivals: dict[str, _PendingFragment], outcome: IngestOutcome) -> set[int]:
    """Store the fragments, and return the thread families that their runs had before or have now."""
    project = actor.project
    insert_rows(StoredRun, [each.row for each in arrivals.values()], skip_conflicts=True)
    # Every committed row but a tombstone has a fragment, so a row without one was inserted just now.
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
    additions += _add_to_stored_runs(project, earlier, arrivals, outcome)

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
        audit(actor, INGEST, f"Stored {counted(spans, 'new span')} of {counted(len(additions), 'run')}.")
    # This includes unchanged runs: their sender may be retrying a request that died before the regrouping.
    families = [*(row.thread_family for row in earlier), *(each.row["thread_family"] for each in additions)]
    return {family for family in families if family is not None}


def _add_to_stored_runs(
    project: Project, rows: list[StoredRun], arrivals: dict[str, _PendingFragment], outcome: IngestOutcome
) -> list[_PendingFragment]:
    unseen = {row.pk: arrivals[row.run_id].fragment.without(_span_keys(row)) for row in rows}
    growing = [row for row in rows if unseen[row.pk].keys]
    additions = []
    for row, stored_spans in zip(growing, load_spans(growing), strict=True):
        if row.replay_id:
            outcome.reject(unseen[row.pk], "The trace id is that of a replay's trial, which cannot change.")
        elif addition := _prepare_fragment(project, row.run_id, unseen[row.pk], row, stored_spans):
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


def _prepare_fragment(
    project: Project, run_id: str, fragment: Fragment, stored: StoredRun | None, stored_spans: list[Span]
) -> _PendingFragment | None:
    """Summarise the run with the fragment added. None if the run would then be over its limits."""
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
    return _PendingFragment(row, fragment, storage.encode_fragment(protobuf))


def _conversation_id(summary: RunSummary, stored: StoredRun | None) -> str:
    if summary.session_id:
        return session_conversation_id(summary.session_id)
    # A run that continues another stays where it is until `regroup_conversations` has placed it.
    continues = summary.thread is not None and summary.thread.history is not None
    return stored.conversation_id if stored and continues else summary.run_id


def _span_keys(row: StoredRun) -> set[bytes]:
    keys = bytes(row.span_keys)
    return {keys[start : start + SPAN_KEY_BYTES] for start in range(0, len(keys), SPAN_KEY_BYTES)}


def regroup_conversations(project: Project, families: set[int]) -> None:
    """Put runs that have no session id into the conversation whose history they continue.

    Call it after the runs are committed, so that the later of two concurrent requests sees the runs of both.
    """
    runs = StoredRun.production(project)
    continuing = runs.filter(thread_family__in=families, session_id=None, thread_history__isnull=False)
    affected = list(continuing.values_list("thread_family", flat=True).distinct())
    if not affected:
        return
    with transaction.atomic():
        project.lock()
        family = runs.filter(thread_family__in=affected).only(*_TURN_COLUMNS)
        rows = list(family.select_for_update(no_key=True).order_by("run_id"))
        conversations = stitch(map(_turn, rows))
        moved = [row for row in rows if row.conversation_id != conversations[row.run_id]]
        for row in moved:
            row.conversation_id = conversations[row.run_id]
        runs.bulk_update(moved, ["conversation_id"], batch_size=200)


def _turn(row: StoredRun) -> ConversationTurn:
    return ConversationTurn(
        run_id=row.run_id,
        session_id=row.session_id,
        user_id=row.user_id,
        occurred_at=row.occurred_at if row.time_recorded else None,
        thread=row.thread,
    )
