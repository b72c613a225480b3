"""The runs in trace files. Spans wait in a temporary file, so memory holds only where each run is."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import IO

from portal.traces.build import build_run, summarise
from portal.traces.conversations import Turn, stitch
from portal.traces.files import read_requests
from portal.traces.fragments import Fragment, read_spans, split_by_trace
from portal.traces.run import Run
from portal.traces.span import Span

BATCH_BYTES = 4 * 2**20

_NO_TIME = datetime.max.replace(tzinfo=UTC)


class Gathered:
    def __init__(self, spool: IO[bytes]) -> None:
        self.warnings: list[str] = []
        # Spans read, counting repeats, and spans left out for their ids.
        self.span_count = 0
        self.rejected = 0
        # Bytes of protobuf.
        self.size = 0
        self._spool = spool
        self._places: dict[str, list[tuple[int, int]]] = {}

    def __len__(self) -> int:
        return len(self._places)

    def add(self, run_id: str, fragment: Fragment) -> None:
        size = self._spool.write(fragment.to_bytes())
        self._places.setdefault(run_id, []).append((self.size, size))
        self.size += size
        self.span_count += len(fragment.keys)

    @cached_property
    def run_ids(self) -> list[str]:
        """Oldest first; runs with no time come last."""
        return [turn.run_id for turn in self._turns]

    @cached_property
    def conversations(self) -> dict[str, str]:
        """Run id to conversation id."""
        return stitch(self._turns)

    def spans(self, run_id: str) -> list[Span]:
        return read_spans(b"".join(self._fragments(run_id)))

    def run(self, run_id: str) -> Run:
        return build_run(run_id, self.spans(run_id))

    def requests(self) -> Iterator[bytes]:
        """Everything as OTLP protobuf, in batches. A run's parts go together, so it is built once."""
        body = bytearray()
        for run_id in self._places:
            for data in self._fragments(run_id):
                if body and len(body) + len(data) > BATCH_BYTES:
                    yield bytes(body)
                    body.clear()
                # Protobuf messages that follow each other read as one.
                body += data
        if body:
            yield bytes(body)

    @cached_property
    def _turns(self) -> list[Turn]:
        runs = (summarise(run_id, self.spans(run_id)) for run_id in self._places)
        turns = (Turn(run.run_id, run.session_id, run.user_id, run.occurred_at, run.thread) for run in runs)
        return sorted(turns, key=lambda turn: (turn.occurred_at or _NO_TIME, turn.run_id))

    def _fragments(self, run_id: str) -> Iterator[bytes]:
        for start, size in self._places[run_id]:
            self._spool.seek(start)
            yield self._spool.read(size)


@contextmanager
def gather(
    paths: Sequence[Path],
    messages_key: str = "messages",
    progress: Callable[[int, int | None], None] | None = None,
) -> Iterator[Gathered]:
    """`progress` is told the bytes read, and the total if that is known."""
    with tempfile.TemporaryFile() as spool:
        gathered = Gathered(spool)
        for path in paths:
            rejected, reasons = 0, set()
            for request in read_requests(path, gathered.warnings.append):
                batch = split_by_trace(request)
                rejected += batch.rejected
                reasons.update(batch.reasons)
                for run_id, fragment in batch.fragments.items():
                    gathered.add(run_id, fragment)
            if rejected:
                gathered.rejected += rejected
                gathered.warnings.append(
                    f"{path}: rejected {rejected:,} span(s): {'; '.join(sorted(reasons))}."
                )
        yield gathered
