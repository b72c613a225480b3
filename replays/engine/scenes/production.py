"""production.jsonl: each run of the conversation, followed by its model calls."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from portal.traces.run import Run
from replays.engine.scenes.layout import PRODUCTION
from replays.engine.stored import expecting_format, lines, read_lines

Record = dict[str, Any]


@dataclass(slots=True)
class Production:
    runs: list[Run]
    # Each has run_id, span_id, model, top_level, messages, answer, and tools as ids in tools.json.
    model_calls: list[Record]


@cache
def _runs() -> TypeAdapter[Run]:
    return TypeAdapter(Run)


def run_record(run: Run) -> Record:
    """Without the spans' raw attributes, which repeat every message and schema."""
    record: Record = _runs().dump_python(run, mode="json", exclude={"steps": {"__all__": {"attributes"}}})
    del record["thread"]
    return record


def run_from(record: Record) -> Run:
    steps = [{**step, "attributes": {}} for step in record["steps"]]
    return _runs().validate_python({**record, "steps": steps, "thread": None})


def production_text(production: Production) -> str:
    return lines(_records(production))


def _records(production: Production) -> Iterator[Record]:
    previous: list[Record] = []
    for run in production.runs:
        yield {"kind": "run", **run_record(run)}
        for call in production.model_calls:
            if call["run_id"] == run.run_id:
                # Each request repeats the one before, so in full the file would grow with the square.
                messages, same = call["messages"], 0
                while same < min(len(messages), len(previous)) and messages[same] == previous[same]:
                    same += 1
                yield {"kind": "model_call", "repeats": same, **call, "messages": messages[same:]}
                previous = messages


def read_production(folder: Path) -> Production:
    production = Production([], [])
    previous: list[Record] = []
    for place, record in read_lines(folder / PRODUCTION):
        with expecting_format(place):
            del record["version"]
            if record.pop("kind") == "run":
                production.runs.append(run_from(record))
            else:
                previous = previous[: record.pop("repeats")] + record["messages"]
                production.model_calls.append({**record, "messages": previous})
    return production
