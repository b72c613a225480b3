"""What trace files hold and what they lack, with no server."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from portal.traces.build import build_run
from portal.traces.conversations import Turn, stitch
from portal.traces.files import read_requests
from portal.traces.fragments import read_spans, split_by_trace
from portal.traces.run import Run

_NO_TIME = datetime.max.replace(tzinfo=UTC)


@dataclass(slots=True)
class Inspection:
    # Oldest first; runs with no time come last.
    runs: list[Run]
    # Run id to conversation id.
    conversations: dict[str, str]
    warnings: list[str]


def inspect_files(paths: Sequence[Path]) -> Inspection:
    warnings: list[str] = []
    stored: dict[str, list[bytes]] = defaultdict(list)
    for path in paths:
        rejected, reasons = 0, set()
        for request in read_requests(path, warnings.append):
            batch = split_by_trace(request)
            rejected += batch.rejected
            reasons.update(batch.reasons)
            for run_id, fragment in batch.fragments.items():
                stored[run_id].append(fragment.to_bytes())
        if rejected:
            warnings.append(f"{path}: rejected {_count(rejected, 'span')}: {'; '.join(sorted(reasons))}.")

    runs = [build_run(run_id, read_spans(b"".join(stored.pop(run_id)))) for run_id in list(stored)]
    runs.sort(key=lambda run: (run.occurred_at or _NO_TIME, run.run_id))
    gaps = Counter(gap.message for run in runs for gap in run.missing)
    warnings += [f"{count} of {_count(len(runs), 'run')}: {message}" for message, count in gaps.most_common()]
    turns = (Turn(run.run_id, run.session_id, run.user_id, run.occurred_at, run.thread) for run in runs)
    return Inspection(runs, stitch(turns), warnings)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
