"""observations.jsonl: a conversation's tool calls, which are also the other scenes' examples."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from portal.traces.run import Run
from replays.engine.scenes.layout import OBSERVATIONS, scene_folders
from replays.engine.stored import expecting_format, lines, read_lines


@dataclass(frozen=True, slots=True)
class Observation:
    tool: str
    # None was not recorded. An empty result is a result.
    arguments: Any
    result: Any
    error: str | None


def observations_text(runs: Sequence[Run]) -> str:
    return lines(
        {"tool": call.name, "arguments": call.arguments, "result": call.result, "error": call.error}
        for run in runs
        for call in run.tool_calls
    )


def read_observations(folder: Path) -> list[Observation]:
    found = []
    for place, line in read_lines(folder / OBSERVATIONS):
        with expecting_format(place):
            found.append(Observation(line["tool"], line["arguments"], line["result"], line["error"]))
    return found


def examples_for(root: Path, folder: Path) -> Iterator[Observation]:
    for other in scene_folders(root):
        if other.name != folder.name:
            yield from read_observations(other)
