"""Gathers the runs of trace files into a temporary file, so that memory holds only an index of them."""

import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import IO

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from portal.traces import limits
from portal.traces.build import build_run
from portal.traces.containers.transcripts import SPAN_NAME
from portal.traces.conversations import ConversationTurn, stitch
from portal.traces.files import ACCEPTED, TraceSource, read_source, sources_at
from portal.traces.fragments import Fragment, read_spans, split_by_trace
from portal.traces.limits import UnreadableTraces
from portal.traces.run import Run
from portal.traces.span import Span
from portal.traces.summary import summarise
from replayproof.common.text import counted

BATCH_BYTES = 4 * 2**20
# This is well under the number of traces that the receiver accepts in one request.
BATCH_FRAGMENTS = 10_000

Progress = Callable[[int, int | None], None]

_MOST_REASONS = 5
_NO_TIME = datetime.max.replace(tzinfo=UTC)


class GatheredRuns:
    """The runs that were read from some files. Each is built from the temporary file when it is asked for."""

    def __init__(self, spool: IO[bytes]) -> None:
        self.warnings: list[str] = []
        # The number of spans read, counting repeats, and the number rejected for their ids.
        self.span_count = 0
        self.rejected = 0
        self.size = 0
        self._spool = spool
        self._offsets: dict[str, list[tuple[int, int]]] = {}
        # Each run's number of spans and of bytes.
        self._totals: dict[str, tuple[int, int]] = {}

    def __len__(self) -> int:
        return len(self._offsets)

    def add(self, run_id: str, fragment: Fragment) -> None:
        data = fragment.to_bytes()
        spans, size = self._totals.get(run_id, (0, 0))
        spans, size = self._totals[run_id] = spans + len(fragment.keys), size + len(data)
        if spans > limits.MOST_SPANS_A_RUN or size > limits.MOST_BYTES_A_RUN:
            raise UnreadableTraces(
                "too_large",
                f"Run {run_id} has over {limits.MOST_SPANS_A_RUN:,} spans or "
                f"{limits.MOST_BYTES_A_RUN >> 20} MiB. Leave it out, and start a new trace for each turn.",
            )
        try:
            self._spool.write(data)
        except OSError as error:
            message = f"Cannot write a temporary file: {error.strerror}. Free some space, or set TMPDIR."
            raise UnreadableTraces("too_large", message) from error
        self._offsets.setdefault(run_id, []).append((self.size, len(data)))
        self.size += len(data)
        self.span_count += len(fragment.keys)

    @cached_property
    def run_ids(self) -> list[str]:
        """Oldest first; runs with no time come last."""
        return [turn.run_id for turn in self._turns]

    @cached_property
    def conversations(self) -> dict[str, str]:
        return stitch(self._turns)

    @property
    def unanswered_openings(self) -> list[str]:
        """The first turns with neither a session id nor an answer, to which no later turn can be linked."""
        return [
            turn.run_id
            for turn in self._turns
            if turn.thread and not (turn.session_id or turn.thread.history or turn.thread.transcript)
        ]

    def spans(self, run_id: str) -> list[Span]:
        return read_spans(b"".join(self._fragments(run_id)))

    def run(self, run_id: str) -> Run:
        return build_run(run_id, self.spans(run_id))

    def requests(self) -> Iterator[bytes]:
        """Yields all spans as batches of OTLP protobuf, keeping the fragments of a run together."""
        body, fragments = bytearray(), 0
        for run_id in self._offsets:
            for data in self._fragments(run_id):
                if body and (len(body) + len(data) > BATCH_BYTES or fragments == BATCH_FRAGMENTS):
                    yield bytes(body)
                    body, fragments = bytearray(), 0
                fragments += 1
                # Protobuf messages that are joined end to end parse as one.
                body += data
        if body:
            yield bytes(body)

    @cached_property
    def _turns(self) -> list[ConversationTurn]:
        runs = (summarise(run_id, self.spans(run_id)) for run_id in self._offsets)
        turns = (
            ConversationTurn(run.run_id, run.session_id, run.user_id, run.occurred_at, run.thread)
            for run in runs
        )
        return sorted(turns, key=lambda turn: (turn.occurred_at or _NO_TIME, turn.run_id))

    def _fragments(self, run_id: str) -> Iterator[bytes]:
        for start, size in self._offsets[run_id]:
            self._spool.seek(start)
            yield self._spool.read(size)


@contextmanager
def gather(
    paths: Sequence[Path], messages_key: str = "messages", progress: Progress | None = None
) -> Iterator[GatheredRuns]:
    """Reads files and folders. `progress` is told the bytes read so far, and the total if it is known."""
    with gather_sources(list(sources_at(paths)), messages_key, progress) as gathered:
        yield gathered


@contextmanager
def gather_sources(
    sources: Sequence[TraceSource],
    messages_key: str,
    progress: Progress | None = None,
    most_unpacked: int | None = None,
) -> Iterator[GatheredRuns]:
    """Reads the sources. An upload gives `most_unpacked`, which also turns on the limits on its records."""
    total = sum(source.size or 0 for source in sources) if all(source.size for source in sources) else None
    done = unpacked = idle = 0

    def advance(size: int) -> None:
        nonlocal done
        done += size
        if progress:
            progress(done, total)

    def unpack(size: int) -> None:
        nonlocal unpacked
        unpacked += size
        if most_unpacked and unpacked > most_unpacked:
            message = f"The files are over {most_unpacked >> 20} MiB once unpacked. Send less at once."
            raise UnreadableTraces("too_large", message)

    def check_totals() -> None:
        records = idle + gathered.span_count + gathered.rejected
        if most_unpacked and (
            len(gathered) > limits.MOST_UPLOADED_RUNS or records > limits.MOST_UPLOADED_RECORDS
        ):
            raise UnreadableTraces(
                "too_large",
                f"The files hold over {limits.MOST_UPLOADED_RUNS:,} runs, or "
                f"{limits.MOST_UPLOADED_RECORDS:,} spans and skipped records. Send less at once.",
            )

    def pass_over() -> None:
        nonlocal idle
        idle += 1
        check_totals()

    with tempfile.TemporaryFile() as spool:
        gathered = GatheredRuns(spool)
        for source in sources:
            try:
                _add_all(
                    gathered,
                    source.name,
                    read_source(source, gathered.warnings.append, messages_key, advance, unpack, pass_over),
                    check_totals,
                )
            except UnreadableTraces as error:
                if not source.in_folder or error.code == "too_large":
                    raise
                gathered.warnings.append(f"Skipped: {error.message.removesuffix(ACCEPTED).rstrip()}")
        if not len(gathered):
            reasons = gathered.warnings[:_MOST_REASONS]
            raise UnreadableTraces("not_traces", " ".join(["No run was found.", *reasons, ACCEPTED]))
        yield gathered


def _add_all(
    gathered: GatheredRuns,
    name: str,
    requests: Iterator[ExportTraceServiceRequest],
    check: Callable[[], None],
) -> None:
    rejected, reasons, repeats = 0, set(), 0
    for request in requests:
        batch = split_by_trace(request)
        rejected += batch.rejected
        gathered.rejected += batch.rejected
        check()
        reasons.update(batch.reasons)
        before = len(gathered)
        for run_id, fragment in batch.fragments.items():
            gathered.add(run_id, fragment)
            check()
        names = (
            span.name
            for group in request.resource_spans
            for scope in group.scope_spans
            for span in scope.spans
        )
        repeats += len(gathered) == before and next(names, None) == SPAN_NAME
    if repeats:
        gathered.warnings.append(
            f"{name}: skipped {counted(repeats, 'exact repeat')} of an earlier transcript."
        )
    if rejected:
        gathered.warnings.append(
            f"{name}: rejected {counted(rejected, 'span')}: {'; '.join(sorted(reasons))}."
        )


def inspected_runs(gathered: GatheredRuns, warnings: list[str]) -> Iterator[Run]:
    """Yields the runs, oldest first. After the last one, it adds their gaps to `warnings`."""
    gaps: Counter[str] = Counter()
    for run_id in gathered.run_ids:
        run = gathered.run(run_id)
        gaps.update(gap.message for gap in run.missing)
        yield run
    runs = counted(len(gathered), "run")
    warnings += [f"{count} of {runs}: {message}" for message, count in gaps.most_common()]
