"""What trace files hold and what they lack, with no server."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from portal.traces.gathering import Gathered, gather
from portal.traces.run import Run


@dataclass(slots=True)
class Inspection:
    # Oldest first; runs with no time come last.
    runs: list[Run]
    # Run id to conversation id.
    conversations: dict[str, str]
    warnings: list[str]


def inspect_files(paths: Sequence[Path], messages_key: str = "messages") -> Inspection:
    """Holds every run in memory. `inspected_runs` does not."""
    with gather(paths, messages_key) as gathered:
        warnings = list(gathered.warnings)
        return Inspection(list(inspected_runs(gathered, warnings)), gathered.conversations, warnings)


def inspected_runs(gathered: Gathered, warnings: list[str]) -> Iterator[Run]:
    """Oldest first. After the last, `warnings` gains what the runs lack."""
    gaps: Counter[str] = Counter()
    for run_id in gathered.run_ids:
        run = gathered.run(run_id)
        gaps.update(gap.message for gap in run.missing)
        yield run
    runs = f"{len(gathered)} run{'' if len(gathered) == 1 else 's'}"
    warnings += [f"{count} of {runs}: {message}" for message, count in gaps.most_common()]
