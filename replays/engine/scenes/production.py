"""What production recorded: production.jsonl, observations.jsonl and the shared scenes/tools.json."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from portal.traces.payloads import agreed_hint
from portal.traces.run import Run
from replays.engine.files import expecting_format, json_document, json_lines, read_document, read_lines
from replays.engine.scenes.folders import OBSERVATIONS, PRODUCTION, TOOLS

Record = dict[str, Any]


@dataclass(slots=True)
class Production:
    runs: list[Run]
    # Each has run_id, span_id, model, top_level, messages, answer, and tools as ids in tools.json.
    model_calls: list[Record]
    # For each run that waited for a person, by its id: its `pauses`, and the traces that it was `resumed_by`.
    paused: dict[str, Record] = field(default_factory=dict)

    @property
    def pauses(self) -> list[Record]:
        return [pause for record in self.paused.values() for pause in record["pauses"]]

    @property
    def trace_ids(self) -> list[str]:
        return [each for run in self.runs for each in traces_of(run.run_id, self.paused.get(run.run_id))]


def traces_of(run_id: str, paused: Record | None) -> list[str]:
    return [run_id, *(paused["resumed_by"] if paused else ())]


@cache
def _runs() -> TypeAdapter[Run]:
    return TypeAdapter(Run)


def run_record(run: Run) -> Record:
    """The run as JSON, without the spans' raw attributes, which repeat every message and schema."""
    record: Record = _runs().dump_python(run, mode="json", exclude={"steps": {"__all__": {"attributes"}}})
    del record["thread"]
    return record


def run_from(record: Record) -> Run:
    steps = [{**step, "attributes": {}} for step in record["steps"]]
    return _runs().validate_python({**record, "steps": steps, "thread": None})


def production_text(production: Production) -> str:
    return json_lines(_records(production))


def _records(production: Production) -> Iterator[Record]:
    previous: list[Record] = []
    for run in production.runs:
        paused = production.paused.get(run.run_id)
        yield {"kind": "run", **run_record(run), **({"paused": paused} if paused else {})}
        for call in production.model_calls:
            if call["run_id"] == run.run_id:
                # Repeated messages are only counted, or the file would grow quadratically.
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
                if paused := record.get("paused"):
                    production.paused[record["run_id"]] = paused | {
                        key: list(paused[key]) for key in ("pauses", "resumed_by")
                    }
            else:
                previous = previous[: record.pop("repeats")] + record["messages"]
                production.model_calls.append({**record, "messages": previous})
    return production


@dataclass(frozen=True, slots=True)
class Observation:
    tool: str
    # None means that the value was not recorded. An empty result is still a result.
    arguments: Any
    result: Any
    error: str | None


def observations_text(runs: Sequence[Run]) -> str:
    return json_lines(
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


@dataclass(frozen=True, slots=True)
class Definition:
    # Identifies one wording of a tool, so that a model call can say which wording it was offered.
    id: str
    name: str
    description: str | None
    parameters: Any
    # MCP's readOnlyHint, if a trace recorded it. A model never sees it, so it is not part of the id.
    read_only: bool | None = None


def define_tool(
    name: str, description: str | None = None, parameters: Any = None, read_only: bool | None = None
) -> Definition:
    digest = hashlib.sha256(json.dumps([description, parameters], sort_keys=True).encode()).hexdigest()
    return Definition(f"{name}@{digest[:8]}", name, description, parameters, read_only)


class ToolsFile:
    """scenes/tools.json. No definition is ever removed, since scenes of earlier imports refer to them."""

    def __init__(self, root: Path) -> None:
        self.path = root / TOOLS
        self.definitions: dict[str, Definition] = {}
        if self.path.exists():
            with expecting_format(self.path):
                for entry in read_document(self.path)["tools"]:
                    self.add(Definition(**entry))

    def add(self, definition: Definition) -> None:
        known = self.definitions.setdefault(definition.id, definition)
        hint = agreed_hint([known.read_only, definition.read_only])
        self.definitions[definition.id] = replace(known, read_only=hint)

    def current(self) -> dict[str, Definition]:
        """For each name, the most complete definition. Among equals, the one that was added last."""
        fullest_last = sorted(
            self.definitions.values(),
            key=lambda tool: (tool.name, tool.parameters is not None, tool.description is not None),
        )
        current = {tool.name: tool for tool in fullest_last}
        for other in fullest_last:
            tool = current[other.name]
            # A tool that was reworded may no longer be read-only.
            if other.read_only is False or other.description in (None, tool.description):
                current[tool.name] = replace(tool, read_only=agreed_hint([tool.read_only, other.read_only]))
        return current

    def text(self) -> str:
        by_name = sorted(self.definitions.values(), key=lambda tool: tool.name)
        entries = [asdict(tool) for tool in by_name]
        for entry in entries:
            if entry["read_only"] is None:
                del entry["read_only"]
        return json_document({"tools": entries})
