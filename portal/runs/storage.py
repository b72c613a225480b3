"""Encodes a run's spans for storage, and loads stored runs back at the revision that their row names."""

from collections.abc import Iterator, Sequence
from copy import copy
from itertools import islice
from typing import Any

import zstandard

from portal.core.models import Project
from portal.runs.models import StoredFragment, StoredRun
from portal.traces.build import build_run, with_calls
from portal.traces.fragments import read_spans
from portal.traces.run import Run, RunWithCalls
from portal.traces.span import Span
from portal.traces.summary import MAX_ATTRIBUTES, RunOutline
from replayproof.common.refusals import Refusal, not_found

# The first byte of a stored fragment names its format.
ZSTD_OTLP_PROTOBUF = b"\x01"

# Bounds how much is unpacked in memory at once.
BYTES_A_QUERY = 32 * 2**20
RUNS_A_QUERY = 500


def encode_fragment(protobuf: bytes) -> bytes:
    return ZSTD_OTLP_PROTOBUF + zstandard.compress(protobuf)


def decode_fragment(stored: bytes | memoryview) -> bytes:
    if stored[:1] != ZSTD_OTLP_PROTOBUF:
        message = "This run was stored by a newer Replayproof. Upgrade this server to read it."
        raise Refusal("format_unsupported", message, 503)
    return zstandard.decompress(stored[1:])


def find_run(project: Project, run_id: str) -> StoredRun:
    # People paste trace ids in either case.
    if row := StoredRun.of(project).filter(run_id__in={run_id, run_id.lower()}).first():
        return row
    raise not_found("run with this id", "Use its trace id, as `replayproof runs list` shows it.")


def find_conversation(project: Project, conversation_id: str) -> list[StoredRun]:
    if rows := conversations_by_id(project, [conversation_id]).get(conversation_id):
        return rows
    raise not_found("conversation with this id", "Use the conversation_id of one of its runs.")


def conversations_by_id(project: Project, ids: Sequence[str]) -> dict[str, list[StoredRun]]:
    """Each conversation's runs, oldest first."""
    found: dict[str, list[StoredRun]] = {}
    rows = StoredRun.of(project).filter(conversation_id__in=ids).defer("span_keys")
    for row in sorted(rows, key=lambda row: (row.occurred_at, row.run_id)):
        found.setdefault(row.conversation_id, []).append(row)
    return found


def load_run(row: StoredRun) -> Run:
    return next(load_runs([row]))


def load_runs(rows: Sequence[StoredRun]) -> Iterator[Run]:
    for row, spans in zip(rows, load_spans(rows), strict=True):
        yield build_run(row.run_id, spans)


def load_calls(rows: Sequence[StoredRun]) -> Iterator[RunWithCalls]:
    """Each run's summary and tool calls, which is faster than building the whole run."""
    for row, spans in zip(rows, load_spans(rows), strict=True):
        yield with_calls(row.summary(), spans)


def load_spans(rows: Sequence[StoredRun]) -> Iterator[list[Span]]:
    for group in _groups(rows):
        stored: dict[int, list[tuple[int, bytes | memoryview]]] = {row.pk: [] for row in group}
        fragments = StoredFragment.objects.filter(run_id__in=list(stored))
        for pk, revision, data in fragments.values_list("run_id", "revision", "data"):
            stored[pk].append((revision, data))
        for row in group:
            wanted = (data for revision, data in stored[row.pk] if revision <= row.revision)
            yield [span for data in wanted for span in read_spans(decode_fragment(data))]


def _groups(rows: Sequence[StoredRun]) -> Iterator[list[StoredRun]]:
    group: list[StoredRun] = []
    size = 0
    for row in rows:
        group.append(row)
        size += row.span_bytes
        if size >= BYTES_A_QUERY or len(group) == RUNS_A_QUERY:
            yield group
            group, size = [], 0
    if group:
        yield group


def at_revision(row: StoredRun, revision: int) -> StoredRun:
    """A copy of the row that loads the run as it stood at an earlier revision."""
    if revision > row.revision:
        raise not_found(f"revision {revision} of this run", f"Its newest is revision {row.revision}.")
    seen = copy(row)
    seen.revision = revision
    return seen


def with_earlier_attributes(earlier: dict[str, Any], now: dict[str, Any]) -> dict[str, Any]:
    """Keep attributes that late spans would push out, so that a run does not lose its release."""
    lost = (item for item in earlier.items() if item[0] not in now)
    return now | dict(islice(lost, MAX_ATTRIBUTES))


def only_adds_feedback(stored: list[Span], added: list[Span]) -> bool:
    """Whether the added spans change nothing but the run's feedback and its number of spans."""

    def work(spans: list[Span]) -> object:
        outline = RunOutline(spans)
        # A feedback span can name the session of a run that had none.
        return [(node.span, node.kind) for node in outline.work], outline.summary("").session_id

    return work(stored) == work(stored + added)
