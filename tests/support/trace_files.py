"""Reads every run of some trace files into memory, for tests."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from portal.traces.run import Run
from portal.traces.spool import gather, inspected_runs


@dataclass(slots=True)
class Inspection:
    # Oldest first; runs with no time come last.
    runs: list[Run]
    # Run id to conversation id.
    conversations: dict[str, str]
    warnings: list[str]


def inspect_files(paths: Sequence[Path], messages_key: str = "messages") -> Inspection:
    with gather(paths, messages_key) as gathered:
        warnings = list(gathered.warnings)
        return Inspection(list(inspected_runs(gathered, warnings)), gathered.conversations, warnings)
